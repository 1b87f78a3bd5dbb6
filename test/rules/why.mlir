// RUN: shard-opt %s --why=%(line+12) -o %t 2>&1 | FileCheck %s
// RUN: shard-opt %s --why=%%w -o %t 2>&1 | FileCheck %s --check-prefix=WEIGHT
// RUN: sed 's/{shard.layout = \(.*\)tp, _/{shard.name = "fc", shard.layout = \1tp, _/' %s | shard-opt --why=%%w -o %t
// RUN: not shard-opt %s --why=absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// RUN: env SHARDOPT_TRACE_SOLVER=1 shard-opt %s --verify -o %t 2>&1 | FileCheck %s --check-prefix=TRACE

shard.mesh @mesh <dp = 2, tp = 2>

func.func @main(%x: tensor<8x64xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>},
                %w: tensor<64x64xf32> {shard.layout = #shard.layout<@mesh, [tp, _]>})
    -> tensor<8x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x64xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x64xf32>, tensor<64x64xf32>)
      outs(%zero : tensor<8x64xf32>) -> tensor<8x64xf32>
  %z = math.tanh %y : tensor<8x64xf32>
  return %z : tensor<8x64xf32>
}

// CHECK: remark: the result of linalg.matmul has the layout [dp, _], partial = sum(tp) [why]
// CHECK: note: dimension 0 is split 2 ways over dp, as '%x' is here
// CHECK: note: each device holds a share
// CHECK: note: it is resharded to {{.*}} for math.tanh

// WEIGHT: remark: '%w' has the layout [tp, _] [why]
// ABSENT: error: no tensor is named 'absent'
// TRACE: choose #3 linalg.matmul: [dp, tp] [tp, _] [dp, _] -> [dp, _], partial = sum(tp) at loc(
