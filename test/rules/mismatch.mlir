// RUN: not shard-run --check --tolerance=0 %s 2>&1 | FileCheck %s

shard.mesh @mesh <mp = 2>
func.func @main(%x: tensor<8x64xf32> {shard.layout = #shard.layout<@mesh, [_, mp]>},
                %v: tensor<64xf32> {shard.layout = #shard.layout<@mesh, [mp]>}) -> tensor<8xf32> {
  %zero = arith.constant dense<0.0> : tensor<8xf32>
  // CHECK: error: linalg.matvec is the first op whose result differs from the unsplit run {{.*}} [mismatch]
  %y = linalg.matvec {shard.strategy = #shard.strategy<(1, 2), (2)>}
      ins(%x, %v : tensor<8x64xf32>, tensor<64xf32>) outs(%zero : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
