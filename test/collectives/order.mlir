// RUN: shard-opt %s --split-input-file --verify --verify-diagnostics -o %t

#pp = #shard.axes<@mesh, [pp]>
!v = tensor<4xf32>
shard.mesh @mesh <pp = 2>

func.func @both_receive_first(%x: !v) attributes {shard.per_device} {
  %rank = shard.axis_index(#pp) : index
  scf.index_switch %rank
  case 0 {
    // expected-error @+1 {{device 0 waits in this recv over pp for device 1, which waits in another recv}}
    %y = shard.recv over(#pp) from 1 tag 0 : !v
    shard.send %x over(#pp) to 1 tag 0 : !v
    scf.yield
  }
  default {
    %y = shard.recv over(#pp) from 0 tag 0 : !v
    shard.send %x over(#pp) to 0 tag 0 : !v
  }
  return
}

func.func @in_turn(%x: !v) attributes {shard.per_device} {
  %rank = shard.axis_index(#pp) : index
  scf.index_switch %rank
  case 0 {
    shard.send %x over(#pp) to 1 tag 0 : !v
    %y = shard.recv over(#pp) from 1 tag 0 : !v
    scf.yield
  }
  default {
    %y = shard.recv over(#pp) from 0 tag 0 : !v
    shard.send %x over(#pp) to 0 tag 0 : !v
  }
  return
}

func.func @one_message_too_many(%x: !v) attributes {shard.per_device} {
  %rank = shard.axis_index(#pp) : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  scf.index_switch %rank
  case 0 {
    scf.for %i = %c0 to %c2 step %c1 {
      // expected-error @+1 {{device 0 sends this to device 1, which never receives it}}
      shard.send %x over(#pp) to 1 tag 0 : !v
    }
    scf.yield
  }
  default {
    %y = shard.recv over(#pp) from 0 tag 0 : !v
  }
  return
}

// -----

#tp = #shard.axes<@mesh, [tp]>
#dp = #shard.axes<@mesh, [dp]>
#pending = #shard.layout<@mesh, [_], partial = sum(dp, tp)>
!v = tensor<4xf32>
shard.mesh @mesh <dp = 2, tp = 2>

func.func @swapped(%a: !v {shard.layout = #pending}, %b: !v {shard.layout = #pending})
    attributes {shard.per_device} {
  %rank = shard.axis_index(#tp) : index
  scf.index_switch %rank
  case 0 {
    // expected-warning @+1 {{pass the same two values to all_reduce in opposite orders}}
    %0 = shard.all_reduce<sum> %a over(#tp) : !v
    %1 = shard.all_reduce<sum> %b over(#tp) : !v
    scf.yield
  }
  default {
    %0 = shard.all_reduce<sum> %b over(#tp) : !v
    %1 = shard.all_reduce<sum> %a over(#tp) : !v
  }
  return
}

func.func @whole_groups_may_differ(%a: !v {shard.layout = #pending}) attributes {shard.per_device} {
  %replica = shard.axis_index(#dp) : index
  scf.index_switch %replica
  case 0 {
    %0 = shard.all_reduce<sum> %a over(#tp) : !v
    scf.yield
  }
  default {
  }
  return
}

func.func @branch_on_data(%flags: tensor<1xi1> {shard.layout = #shard.layout<@mesh, [tp]>},
                          %a: !v {shard.layout = #pending}) attributes {shard.per_device} {
  %c0 = arith.constant 0 : index
  %overflow = tensor.extract %flags[%c0] : tensor<1xi1>
  scf.if %overflow {
    // expected-warning @+1 {{the devices along tp may not all reach this all_reduce}}
    %0 = shard.all_reduce<sum> %a over(#tp) : !v
  }
  return
}

// -----

#pp = #shard.axes<@mesh, [pp]>
shard.mesh @mesh <pp = 2>

func.func @unknown_length(%x: tensor<4xf32>, %count: index) attributes {shard.per_device} {
  %rank = shard.axis_index(#pp) : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.index_switch %rank
  case 0 {
    // expected-warning @+1 {{sends and receives are not paired}}
    scf.for %i = %c0 to %count step %c1 {
      shard.send %x over(#pp) to 1 tag 0 : tensor<4xf32>
    }
    scf.yield
  }
  default {
  }
  return
}
