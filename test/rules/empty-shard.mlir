// RUN: shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2, mp = 4>

func.func @main(%w: tensor<6x256xf32>
    {shard.name = "proj.weight", shard.layout = #shard.layout<@mesh, [(mp, pad()), _]>}) {
  return
}

// CHECK: warning: 'proj.weight' pads dimension 0 (size 6) to 4 parts of 2, so the last holds nothing but padding [empty-shard]
