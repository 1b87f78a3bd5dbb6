shard.mesh @mesh <tp = 2>
func.func @main(%x: tensor<4x8xf32> {shard.layout = #shard.layout<@mesh, [_, _]>},
    %gate_up: tensor<32x8xf32> {shard.name = "mlp.gate_up_proj.weight", shard.layout = #shard.layout<@mesh, [tp, _]>},
    %down: tensor<16x8xf32> {shard.name = "mlp.down_proj.weight", shard.layout = #shard.layout<@mesh, [tp, _]>})
    -> tensor<4x8xf32> {
  %e = tensor.empty() : tensor<8x32xf32>
  %w = linalg.transpose ins(%gate_up : tensor<32x8xf32>) outs(%e : tensor<8x32xf32>) permutation = [1, 0]
  %z = arith.constant dense<0.0> : tensor<4x32xf32>
  %h = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x32xf32>) outs(%z : tensor<4x32xf32>) -> tensor<4x32xf32>
  %gate = tensor.extract_slice %h[0, 0] [4, 16] [1, 1] : tensor<4x32xf32> to tensor<4x16xf32>
  %up = tensor.extract_slice %h[0, 16] [4, 16] [1, 1] : tensor<4x32xf32> to tensor<4x16xf32>
  %a = arith.mulf %gate, %up : tensor<4x16xf32>
  %o = arith.constant dense<0.0> : tensor<4x8xf32>
  %y = linalg.matmul ins(%a, %down : tensor<4x16xf32>, tensor<16x8xf32>) outs(%o : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
