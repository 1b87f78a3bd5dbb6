#ifndef SHARDOPT_CAPI_HANDLES_H
#define SHARDOPT_CAPI_HANDLES_H

// What the C API's opaque types hold.

#include "Diagnostics/Message.h"
#include "shardopt-c/ShardOpt.h"

/// Names and values in the order they were set. Each function that takes them reads its own.
struct ShardOptOptions {
  std::vector<std::pair<std::string, std::string>> settings;
};

struct ShardOptResult {
  std::vector<shardopt::Message> messages;
  std::string output;
  bool succeeded = false;
};

#endif // SHARDOPT_CAPI_HANDLES_H
