// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 2>} {
  %a = math.exp %x {shard.stage = 0} : tensor<8xf32>
  %b = math.tanh %a {shard.stage = 1} : tensor<8xf32>
  return %b : tensor<8xf32>
}

// CHECK: error: 'main' runs in 2 micro-batches, but no argument says which dimension they cut [no-batch-dim]
// CHECK: note: fix: mark each data argument with shard.batch_dim = 0, or list it under 'inputs:' in the plan
