// RUN: not shard-opt %s --lower 2>&1 | FileCheck %s
// RUN: not shard-opt %s --verify 2>&1 | FileCheck %s

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp>} {
  // CHECK: :[[@LINE+1]]:8: error: cannot lower math.sin: its result crosses a stage border, where only scalars and tensors of static shape can be sent [unsupported]
  %y = math.sin %x {shard.stage = 0} : tensor<?xf32>
  %z = math.cos %y {shard.stage = 1} : tensor<?xf32>
  return %z : tensor<?xf32>
}
