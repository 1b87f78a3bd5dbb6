// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @wide <d = 8>
shard.mesh @grid <dp = 2, mp = 4>

func.func @main(%x: tensor<8xf32> {shard.layout = #shard.layout<@wide, [d]>},
                %y: tensor<8xf32> {shard.layout = #shard.layout<@grid, [mp]>}) {
  return
}

// CHECK: error: this layout is on @grid, but the function already runs on @wide [mesh-mismatch]
// CHECK: note: fix: use one mesh, with parts of axes such as mp:(1)2 where the two differ
