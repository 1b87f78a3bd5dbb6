// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>

func.func @main(%y: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [_], partial = sum(tp)>})
    -> (tensor<4xf32> {shard.layout = #shard.layout<@mesh, [_]>}) attributes {shard.per_device} {
  return %y : tensor<4xf32>
}

// CHECK: error: result 0 is declared [_], but it is still pending a sum over tp [result-layout]
// CHECK: fix: all-reduce it over tp
