// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2, mp = 4>

func.func @main(%w: tensor<64x32xf32>
    {shard.name = "proj.weight", shard.layout = #shard.layout<@mesh, [mp, mp]>}) {
  return
}

// CHECK: error: 'proj.weight' uses axis 'mp' on both dimension 0 and dimension 1 [axis-used-twice]
// CHECK: note: fix: keep the axis on one dimension: [mp, _] gives each device [16, 32] and [_, mp] gives each device [64, 8]
