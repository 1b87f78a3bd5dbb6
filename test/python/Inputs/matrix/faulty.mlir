shard.mesh @mesh <pp = 2, dp = 4>
func.func @main(%x: tensor<6x8xf32> {shard.name = "x", shard.layout = #shard.layout<@mesh, [dp, _]>})
    -> tensor<48xf32> attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 1>} {
  %a = arith.negf %x {shard.stage = 0} : tensor<6x8xf32>
  %b = tensor.collapse_shape %a [[0, 1]] {shard.stage = 0} : tensor<6x8xf32> into tensor<48xf32>
  %c = arith.negf %b {shard.stage = 1} : tensor<48xf32>
  return %c : tensor<48xf32>
}
