shard.mesh @mesh <tp = 2>
func.func @main(%qkv: tensor<8x96xf32> {shard.name = "qkv", shard.layout = #shard.layout<@mesh, [_, tp]>}) -> tensor<8x3x4x8xf32> {
  %v = tensor.expand_shape %qkv [[0], [1, 2, 3]] output_shape [8, 3, 4, 8] : tensor<8x96xf32> into tensor<8x3x4x8xf32>
  %y = math.exp %v : tensor<8x3x4x8xf32>
  return %y : tensor<8x3x4x8xf32>
}
