// RUN: shard-opt %s --verify --devices=24 --target=mindspore@2.10 --ignore=assumed --verify-diagnostics -o /dev/null
// RUN: shard-opt %s --verify --devices=24 --target=mindspore-gpu@2.10 --werror -o /dev/null

// Each op's own groups can be formed, but not those that gather dimension 1 between them.
func.func @main(%x: tensor<16x2x24xf32>) {
  %0 = ms.ReLU(%x) {shard.strategy = #shard.strategy<(2, 2, 6)>}
      : (tensor<16x2x24xf32>) -> tensor<16x2x24xf32>
  // expected-warning @+1 {{the redistribution before GeLU may need a group such as the ranks}}
  %1 = ms.GeLU(%0) {shard.strategy = #shard.strategy<(4, 1, 6)>}
      : (tensor<16x2x24xf32>) -> tensor<16x2x24xf32>
  return
}
