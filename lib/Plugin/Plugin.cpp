// Loads the dialect and the passes into stock mlir-opt.

#include "Driver/Input.h"
#include "shardopt/Dialect/Shard.h"
#include "shardopt/Passes.h"
#include "shardopt/Version.h"

#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

/// Upstream has a dialect named `shard` too. A registry cannot forget one, and aborts on a second
/// of the same name, but it keeps the first allocator that it is given for a type.
static void replaceUpstreamDialect(DialectRegistry &host) {
  DialectRegistry registry;
  registry.insert(
      TypeID::get<shard::ShardDialect>(), shardopt::ShardDialect::getDialectNamespace(),
      [](MLIRContext *context) { return context->getOrLoadDialect<shardopt::ShardDialect>(); });
  host.appendTo(registry);
  host = std::move(registry);
}

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "ShardOpt", SHARDOPT_VERSION, [](DialectRegistry *registry) {
            replaceUpstreamDialect(*registry);
            shardopt::registerModelDialects(*registry);
            shardopt::registerShardOptPasses();
          }};
}

/// The passes come with the dialect, which they need. This lets users name the plugin both ways.
extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "ShardOpt", SHARDOPT_VERSION, [] {}};
}
