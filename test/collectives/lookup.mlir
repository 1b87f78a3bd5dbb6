// Ids that all devices share count the rows of the whole table, not those of a device's part.

// RUN: not shard-opt --verify %s 2>&1 | FileCheck %s --implicit-check-not=warning: --implicit-check-not=error:
// RUN: sed 's/%%rows\[%%row\]/%%all[%%row]/; s/%%row\] : tensor<4/%%row] : tensor<8/' %s | shard-opt --verify 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MENDED --implicit-check-not=warning: --implicit-check-not=error:

shard.mesh @mesh <tp = 2>

// MENDED: func.func @main
func.func @main(%rows: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [tp]>},
                %ids: tensor<3xi32>) -> tensor<3xf32> attributes {shard.per_device} {
  %all = shard.all_gather %rows dim 0 over(#shard.axes<@mesh, [tp]>) : tensor<4xf32> -> tensor<8xf32>
  %empty = tensor.empty() : tensor<3xf32>
  %found = linalg.map ins(%ids : tensor<3xi32>) outs(%empty : tensor<3xf32>) (%id: i32, %out: f32) {
    %row = arith.index_cast %id : i32 to index
    // CHECK: lookup.mlir:[[@LINE+2]]:{{.*}} error: tensor.extract looks up the same indices in the different rows that each device holds: its table is split over tp on dimension 0 [operand-layout]
    // CHECK: fix: all-gather the table over tp first
    %element = tensor.extract %rows[%row] : tensor<4xf32>
    linalg.yield %element : f32
  }
  return %found : tensor<3xf32>
}
