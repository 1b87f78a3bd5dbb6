// RUN: shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>
#rows = #shard.layout<@mesh, [tp, _]>

func.func @main(%a: tensor<4x4xf32> {shard.layout = #rows},
                %b: tensor<4x4xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>})
    -> (tensor<4x4xf32> {shard.layout = #rows}) attributes {shard.per_device} {
  %sum = arith.addf %a, %b : tensor<4x4xf32>
  return %sum : tensor<4x4xf32>
}

// CHECK: warning: arith.addf combines elements that do not belong together: tp splits one operand, and another differently or not at all [operand-layout]
// CHECK: fix: gather or slice an operand over tp, so that both are split alike
