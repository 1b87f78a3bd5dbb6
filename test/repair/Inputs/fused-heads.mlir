// 8 query heads, 2 key heads and 2 value heads, of 8 elements each.
shard.mesh @mesh <tp = 4>
func.func @main(%x: tensor<4x64xf32> {shard.layout = #shard.layout<@mesh, [_, _]>},
                %w: tensor<64x96xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>})
    -> (tensor<4x64xf32>, tensor<4x2xf32>, tensor<4x16xf32>) {
  %zero = arith.constant dense<0.0> : tensor<4x96xf32>
  %qkv = linalg.matmul ins(%x, %w : tensor<4x64xf32>, tensor<64x96xf32>)
      outs(%zero : tensor<4x96xf32>) -> tensor<4x96xf32>
  %q = tensor.extract_slice %qkv[0, 0] [4, 64] [1, 1] : tensor<4x96xf32> to tensor<4x64xf32>
  %k = tensor.extract_slice %qkv[0, 64] [4, 16] [1, 1] : tensor<4x96xf32> to tensor<4x16xf32>
  %v = tensor.extract_slice %qkv[0, 80] [4, 16] [1, 1] : tensor<4x96xf32> to tensor<4x16xf32>
  %heads = tensor.expand_shape %k [[0], [1, 2]] output_shape [4, 2, 8]
      : tensor<4x16xf32> into tensor<4x2x8xf32>
  %none = arith.constant dense<0.0> : tensor<4x2xf32>
  %norms = linalg.reduce { arith.addf } ins(%heads : tensor<4x2x8xf32>)
      outs(%none : tensor<4x2xf32>) dimensions = [2]
  return %q, %norms, %v : tensor<4x64xf32>, tensor<4x2xf32>, tensor<4x16xf32>
}
