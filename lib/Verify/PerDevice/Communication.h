#ifndef SHARDOPT_VERIFY_PERDEVICE_COMMUNICATION_H
#define SHARDOPT_VERIFY_PERDEVICE_COMMUNICATION_H

// The states that collectives, and the other ops that know the mesh, take and give.

#include "Verify/PerDevice/Context.h"

namespace shardopt::perdevice {

/// Whether `op` is one of those that change a layout: a collective, or a local step of a reshard.
bool isMovement(mlir::Operation *op);

/// The state of the result of a movement. It says which sub-axes split it, and leaves open where.
State move(Context &context, mlir::Operation *op, llvm::ArrayRef<const State *> operands);

/// Finds the places of `state`, which `move` gave for `value`, by following single elements back
/// through the movements that made it. It does nothing for a value in the middle of a reshard.
void findChainLayout(Context &context, mlir::Value value, State &state,
                     llvm::function_ref<const State &(mlir::Value)> getState);

/// The result of an op that asks where the device is. Nothing for any other.
std::optional<State> locateDevice(Context &context, mlir::Operation *op,
                                  llvm::ArrayRef<const State *> operands);

/// Reads a layout for a tensor whose global shape is not at hand. Nothing if it is at fault.
std::optional<Layout> resolveLocally(const Context &context, LayoutAttr layout, size_t rank);

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_COMMUNICATION_H
