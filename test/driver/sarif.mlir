// RUN: not shard-opt %s --devices=4 --verify --allow-unregistered-dialect --diagnostics=sarif \
// RUN:   2>&1 | FileCheck %s

// Columns count characters, braces are doubled, and rules are described from the table.

// CHECK: "columnKind": "unicodeCodePoints"
// CHECK: "startColumn": 57
// CHECK: "text": "'[[OPEN:[{][{]]]b[[CLOSE:[}][}]]]' splits
// CHECK: "id": "indivisible"
// CHECK-NEXT: "shortDescription"
// CHECK-NEXT: "A split does not divide its dimension."
func.func @main(%a: tensor<4xf32> {shard.name = "权重😀"}, %b: tensor<6xf32>
    {shard.name = "{b}", shard.layout = #shard.layout<@mesh, [d]>}) {
  return
}
