shard.mesh @mesh <tp = 4>
func.func @main(%k: tensor<4x16xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>})
    -> tensor<4x2x8xf32> {
  %heads = tensor.expand_shape %k [[0], [1, 2]] output_shape [4, 2, 8]
      : tensor<4x16xf32> into tensor<4x2x8xf32>
  %y = linalg.softmax dimension(2) ins(%heads : tensor<4x2x8xf32>)
      outs(%heads : tensor<4x2x8xf32>) -> tensor<4x2x8xf32>
  return %y : tensor<4x2x8xf32>
}
