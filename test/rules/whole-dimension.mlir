// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <mp = 2>

func.func @main(%a: tensor<4x8xf32>, %b: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %both = tensor.concat dim(1) %a, %b {shard.strategy = #shard.strategy<(1, 2), (1, 2)>}
      : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  return %both : tensor<4x16xf32>
}

// CHECK: error: tensor.concat splits dimension 1 (size 8) 2 ways, but that dimension must stay whole: it slices or joins along it [whole-dimension]
// CHECK: note: fix: shard.strategy = #shard.strategy<(2, 1), (2, 1)> needs no communication and keeps all 2 devices busy
