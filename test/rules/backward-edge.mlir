// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 1>} {
  %first = math.sin %x {shard.stage = 0} : tensor<8xf32>
  %a = math.exp %first {shard.stage = 1} : tensor<8xf32>
  %b = math.tanh %a {shard.stage = 0} : tensor<8xf32>
  return %b : tensor<8xf32>
}

// CHECK: error: math.tanh in stage 0 uses the result of math.exp from the later stage 1 [backward-edge]
// CHECK: note: stage 1 computes it here
// CHECK: note: fix: move this op to stage 1 or later, or its producer to stage 0 or earlier
