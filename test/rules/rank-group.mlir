// RUN: not shard-opt --verify --devices=24 --target=mindspore@2.10 %s 2>&1 | FileCheck %s
// RUN: shard-opt --verify --devices=24 --target=mindspore-gpu@2.10 %s -o %t

func.func @main(%x: tensor<48x12xf32>, %w: tensor<12x2xf32>) -> tensor<48x2xf32> {
  %y = ms.MatMul(%x, %w) {shard.instance = "matmul", shard.strategy = #shard.strategy<(8, 3), (3, 1)>}
      : (tensor<48x12xf32>, tensor<12x2xf32>) -> tensor<48x2xf32>
  return %y : tensor<48x2xf32>
}

// CHECK: error: MatMul needs a group of the ranks 0, 1 and 2 to reduce its result, which Ascend servers of 8 devices cannot form [rank-group]
// CHECK: fix: self.matmul.shard(((24, 1), (1, 1)))
