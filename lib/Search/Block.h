#ifndef SHARDOPT_SEARCH_BLOCK_H
#define SHARDOPT_SEARCH_BLOCK_H

// A choice as a MindFormers config that starts.

#include "Config/Config.h"

namespace shardopt::search {

/// What the blocks of one search share: keys of the top level, and of `model.model_config`.
struct Header {
  std::string top, model;
  /// What follows `model_config` in `model`.
  std::string arch = {};
};

/// A block builds on a MindFormers config. A Hugging Face config is replaced by the MindFormers
/// config that trains its model; if there is none, this warns and returns nothing.
std::optional<Header> makeHeader(config::Config &config, MessageLog &log);

std::string writeBlock(const config::Config &config, const Header &header,
                       const config::Degrees &degrees);

} // namespace shardopt::search

#endif // SHARDOPT_SEARCH_BLOCK_H
