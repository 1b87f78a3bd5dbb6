// RUN: not shard-opt --verify --allow-unregistered-dialect %s 2>&1 | FileCheck %s

shard.mesh @mesh <mp = 4>

func.func @main(%x: tensor<32x64xf32>, %w: tensor<16x64xf32>) -> tensor<32x16xf32> {
  // The weight is stored transposed, so the rule should be "(m,k),(n,k)->(m,n)".
  %y = "vendor.linear"(%x, %w) {shard.rule = "(m,k),(k,n)->(m,n)"}
      : (tensor<32x64xf32>, tensor<16x64xf32>) -> tensor<32x16xf32>
  return %y : tensor<32x16xf32>
}

// CHECK: error: the shard.rule of vendor.linear has k = 64, which does not fit dimension 0 of operand 1 (size 16) [bad-rule]
