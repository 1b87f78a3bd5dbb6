// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 4>

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 1>} {
  %a = math.exp %x {shard.stage = 0} : tensor<8xf32>
  %b = math.tanh %a {shard.stage = 1} : tensor<8xf32>
  return %b : tensor<8xf32>
}

// CHECK: error: stages 2 and 3 of 4 have no op [empty-stage]
// CHECK: note: fix: move layers there, or use 2 stages and make a data or tensor axis 2 times as large
