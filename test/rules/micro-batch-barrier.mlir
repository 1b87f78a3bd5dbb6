// RUN: shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --lower %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<8x4xf32> {shard.batch_dim = 0}) -> tensor<8x4xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 2>} {
  %y = linalg.softmax {shard.stage = 0} dimension(0)
      ins(%x : tensor<8x4xf32>) outs(%x : tensor<8x4xf32>) -> tensor<8x4xf32>
  %z = math.tanh %y {shard.stage = 1} : tensor<8x4xf32>
  return %z : tensor<8x4xf32>
}

// CHECK: warning: this op in stage 0 needs the whole batch at once, so what follows from it runs without micro-batches and the stages wait for each other [micro-batch-barrier]
// CHECK: note: fix: keep the rows of the batch independent until the last stage, or set micro_batches to 1
