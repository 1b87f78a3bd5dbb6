// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %a = math.exp %x {shard.stage = 0} : tensor<8xf32>
  %b = math.tanh %a {shard.stage = 1} : tensor<8xf32>
  return %b : tensor<8xf32>
}

// CHECK: error: 'main' is marked with 2 stages, but no mesh axis carries them [no-pipeline]
// CHECK: note: fix: pass --stages=2, or give the function shard.pipeline = #shard.pipeline<@mesh, axis = AXIS, micro_batches = 1>
