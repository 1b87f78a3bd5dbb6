// Independent faults are all found in one run, and none causes another.

// RUN: shard-opt --verify --verify-diagnostics --split-input-file %s -o %t

shard.mesh @mesh <pp = 2, dp = 2, mp = 2>
!t = tensor<6x8xf32>

func.func @main(
    // expected-error @+1 {{'%x' splits dimension 0 (size 6) 4 ways over (dp, mp), and 6 is not divisible by 4}}
    %x: !t {shard.layout = #shard.layout<@mesh, [(dp, mp), _]>},
    // expected-error @+1 {{uses axis 'pp', which already carries the pipeline's stages [axis-used-twice]}}
    %y: !t {shard.layout = #shard.layout<@mesh, [pp, _]>},
    // expected-error @+1 {{uses mp:(1)3, but axis 'mp' has size 2}}
    %z: !t {shard.layout = #shard.layout<@mesh, [mp:(1)3, _]>}) -> !t
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp>} {
  // expected-error @+1 {{[strategy-mismatch]}}
  %a = arith.addf %x, %y {shard.stage = 0, shard.strategy = #shard.strategy<(2, 1), (1, 1)>} : !t
  // expected-error @+1 {{each of the 2 stages has 4 of the 8 devices [device-count]}}
  %b = math.exp %a {shard.stage = 1, shard.strategy = #shard.strategy<(2, 4)>} : !t
  // expected-error @+2 {{[rank-mismatch]}}
  // expected-error @+1 {{[backward-edge]}}
  %c = math.exp %b {shard.stage = 0, shard.strategy = #shard.strategy<(2)>} : !t
  %d = arith.mulf %c, %z {shard.strategy = #shard.strategy<(2, 2), ?>} : !t
  return %d : !t
}

// -----

// A contraction's two sides must agree, and all of its factors count towards the devices.
shard.mesh @mesh <d = 8>

func.func @main(%a: tensor<8x12xf32>, %b: tensor<12x8xf32>, %c: tensor<8x8xf32>) {
  // expected-error @+1 {{splits dimension 1 of input 0 2 ways and dimension 0 of input 1 4 ways, but the two must match}}
  %0 = linalg.matmul {shard.strategy = #shard.strategy<(1, 2), (4, 1)>}
      ins(%a, %b : tensor<8x12xf32>, tensor<12x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  // expected-error @+1 {{is split over 2 x 4 x 2 = 16 devices}}
  %1 = linalg.matmul {shard.strategy = #shard.strategy<(2, 2), (2, 4)>}
      ins(%a, %b : tensor<8x12xf32>, tensor<12x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  // expected-error @+1 {{8 is not divisible by 3 [device-count]}}
  %2 = linalg.matmul {shard.strategy = #shard.strategy<(1, 3), (3, 1)>}
      ins(%a, %b : tensor<8x12xf32>, tensor<12x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

// Sizes need not be powers of two, and neighbours may differ.
shard.mesh @mesh <x = 3, "model parallel" = 10>

func.func @main(%a: tensor<15x10xf32> {shard.layout = #shard.layout<@mesh, [(x, "model parallel":(2)5), ?]>}) {
  %0 = math.exp %a {shard.strategy = #shard.strategy<(5, 2)>} : tensor<15x10xf32>
  %1 = math.exp %0 {shard.layout = #shard.layout<@mesh, [_, "model parallel"]>} : tensor<15x10xf32>
  return
}

// -----

// A callee's fault is reported once, however often it is called.
shard.mesh @mesh <d = 4>

func.func private @layer(%x: tensor<6xf32>) -> tensor<6xf32> {
  // expected-error @+1 {{6 is not divisible by 4 [indivisible]}}
  %y = math.exp %x {shard.strategy = #shard.strategy<(4)>} : tensor<6xf32>
  return %y : tensor<6xf32>
}

func.func @main(%x: tensor<6xf32>) {
  %0 = call @layer(%x) : (tensor<6xf32>) -> tensor<6xf32>
  // expected-error @+1 {{the strategy has 2 tuples for 1 argument [strategy-arity]}}
  %1 = call @layer(%0) {shard.strategy = #shard.strategy<(1), (1)>} : (tensor<6xf32>) -> tensor<6xf32>
  return
}

// -----

// A dynamic dimension is taken on trust, and the others are still checked.
shard.mesh @mesh <d = 4>

func.func @main(%x: tensor<?x6xf32>) {
  // expected-warning @+1 {{splits a dynamic dimension 4 ways; whether 4 divides it is known only at run time (2 times)}}
  %0 = math.exp %x {shard.strategy = #shard.strategy<(4, 1)>} : tensor<?x6xf32>
  %1 = math.exp %0 {shard.strategy = #shard.strategy<(4, 1)>} : tensor<?x6xf32>
  // expected-error @+1 {{6 is not divisible by 4}}
  %2 = math.exp %1 {shard.strategy = #shard.strategy<(1, 4)>} : tensor<?x6xf32>
  return
}

// -----

// Each stage of a loop would need a loop of its own.
shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<4xf32>, %n: index) attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp>} {
  %y = scf.for %i = %n to %n step %n iter_args(%v = %x) -> tensor<4xf32> {
    %a = math.exp %v {shard.stage = 0} : tensor<4xf32>
    // expected-error @+1 {{is marked with stage 1, but the loop or branch around it runs in stage 0}}
    %b = math.exp %a {shard.stage = 1} : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  %z = math.exp %y {shard.stage = 1} : tensor<4xf32>
  return
}
