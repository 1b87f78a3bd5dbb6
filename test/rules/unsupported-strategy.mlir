// RUN: not shard-opt --verify --devices=8 --target=mindspore@2.10 %s 2>&1 | FileCheck %s

func.func @main(%logits: tensor<8x10xf32>, %labels: tensor<8xi32>) -> tensor<f32> {
  %loss = ms.SparseSoftmaxCrossEntropyWithLogits(%logits, %labels)
      {shard.instance = "loss", shard.strategy = #shard.strategy<(2, 1), (2)>}
      : (tensor<8x10xf32>, tensor<8xi32>) -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK: splits its batch 2 ways, but MindSpore splits it only over all 8 devices of a stage, or not at all [unsupported-strategy]
// CHECK: fix: self.loss.shard((
