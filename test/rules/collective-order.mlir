// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>
#tp = #shard.axes<@mesh, [tp]>

func.func @main(%y: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [_], partial = sum(tp)>})
    attributes {shard.per_device} {
  %rank = shard.axis_index(#tp) : index
  %zero = arith.constant 0 : index
  %first = arith.cmpi eq, %rank, %zero : index
  scf.if %first {
    %sum = shard.all_reduce<sum> %y over(#tp) : tensor<4xf32>
  }
  return
}

// CHECK: error: device 0 waits in this all_reduce over tp for device 1, which never reaches one [collective-order]
// CHECK: fix: issue the same collectives in the same order on all devices of a group
