// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2, mp = 4>

func.func @main(%w: tensor<64x32xf32>
    {shard.name = "proj.weight", shard.layout = #shard.layout<@mesh, [mp]>}) {
  return
}

// CHECK: error: 'proj.weight' has rank 2, but its layout [mp] describes 1 dimension [rank-mismatch]
// CHECK: note: fix: write 2 entries, one for each dimension of [64, 32]
