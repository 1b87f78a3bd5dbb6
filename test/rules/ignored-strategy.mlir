// RUN: shard-opt --verify --devices=8 --target=mindspore@2.10 %s -o %t 2>&1 | FileCheck %s

func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = ms.HSwish(%x) {shard.strategy = #shard.strategy<(2, 4)>} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// CHECK: warning: HSwish has no distributed form in MindSpore 2.10, which disregards its strategy [ignored-strategy]
// CHECK: fix: remove the .shard() call, or use a primitive that can be split
