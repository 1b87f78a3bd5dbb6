#ifndef SHARDOPT_CAPI_HANDLES_H
#define SHARDOPT_CAPI_HANDLES_H

// What the C API's opaque types hold.

#include "Driver/Request.h"
#include "shardopt-c/ShardOpt.h"

/// Names and values in the order they were set. Each function that takes them reads its own.
struct ShardOptOptions {
  std::vector<std::pair<std::string, std::string>> settings;
};

struct ShardOptResult : shardopt::Outcome {};

#endif // SHARDOPT_CAPI_HANDLES_H
