// RUN: shard-opt --verify --allow-unregistered-dialect %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 4>

func.func @main(%x: tensor<32x64xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>})
    -> tensor<32x64xf32> {
  %y = "vendor.fused_norm"(%x) : (tensor<32x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}

// CHECK: warning: vendor.fused_norm has no sharding rule, so each device computes it whole [unknown-op]
// CHECK: note: 4 devices repeat its work, and each gathers 6 KiB for it
