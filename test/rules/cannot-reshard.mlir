// RUN: not shard-opt --lower %s 2>&1 | FileCheck %s

// CHECK: error: cannot change a tensor of shape [?, 12] from [_, (segments(3), mp)] to [_, _]: moving segments or padding needs a static shape [cannot-reshard]
shard.mesh @mesh <mp = 2>
func.func @main(%x: tensor<?x12xf32> {shard.layout = #shard.layout<@mesh, [_, (segments(3), mp)]>})
    -> (tensor<?x12xf32> {shard.layout = #shard.layout<@mesh, [_, _]>}) {
  return %x : tensor<?x12xf32>
}
