// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2, mp = 4>

func.func @main(%w: tensor<64x32xf32>
    {shard.name = "proj.weight", shard.layout = #shard.layout<@mesh, [tp, _]>}) {
  return
}

// CHECK: error: 'proj.weight' names axis 'tp', which is not in the mesh <dp = 2, mp = 4> [unknown-axis]
// CHECK: note: fix: use dp or mp, or add the axis to the mesh
