// What a MindFormers model has switched on, and the switches that its constructors refuse together.

#include "Config/Schema.h"

#include "Support/Divisors.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace shardopt::config {
namespace {

class FeatureReader {
public:
  FeatureReader(Document &in, const Document::Section &sizes, const Document::Section &moe)
      : in(in), config(in.config), model(config.model), sizes(sizes), moe(moe), all(moe) {
    all.append(sizes);
  }

  void run() {
    readAttention();
    if (model.family != Family::Mcore)
      return readLegacy();
    if (config.task != Config::Task::Train)
      return;
    checkLayers();
    if (model.experts > 1)
      checkExperts();
  }

private:
  bool isOn(Document::Names names, bool value = false) {
    in.readFlag(all, names, value);
    return value;
  }

  int64_t getCount(Document::Names names, int64_t value) {
    in.readCount(all, names, value, 0);
    return value;
  }

  /// `meant` is the value of `setting` that mends it.
  void stop(StringRef setting, const Twine &text, const Twine &meant) {
    Source source = config.find(setting);
    in.stop("setting-conflict",
            source.isGiven ? source.position : config.find("model_type").position, text)
        .fix = ("set " + source.key + ": " + meant).str();
  }

  void readAttention() {
    bool isMcore = model.family == Family::Mcore;
    config.degrees.usesFlashAttention = isOn({"use_flash_attention"}, isMcore);
    for (const Document::Entry &entry : in.list(sizes))
      if (entry.key->text == "use_flash_attention" && entry.value->isNull())
        config.degrees.usesFlashAttention = false;
    for (StringRef key :
         {"use_ring_attention", "use_eod_attn_mask_compression", "use_attn_mask_compression"}) {
      if (!isOn({key}))
        continue;
      if (isMcore || key != "use_attn_mask_compression") {
        config.flashUsers.push_back(key);
        config.wholeSequenceUsers.push_back(key);
      }
      constexpr int64_t kCompressedMask = 2048;
      if (key != "use_ring_attention" && model.hasSizes && model.sequence < kCompressedMask &&
          config.task == Config::Task::Train)
        stop(key, key + " needs a sequence of at least " + Twine(kCompressedMask), "False");
    }
  }

  void readLegacy() {
    config.shardsEmbeddingState = isOn({"parallel_optimizer"});
    config.fineGrainInterleave = getCount({"fine_grain_interleave"}, 1);
    if (model.experts > 1) {
      config.expertTensor = getCount({"expert_model_parallel"}, 0);
      if (isOn({"use_gmm"}))
        config.wholeSequenceUsers.emplace_back("use_gmm");
    } else if (int64_t chosen = 1;
               in.readCount(moe, {"num_experts_chosen"}, chosen) && chosen > 1 && model.hasSizes) {
      stop("num_experts_chosen", "a model without experts cannot choose several", "1");
    }
    if (!isOn({"use_3d_tensor_parallel"}))
      return;
    config.tensorGrid = 1;
    for (StringRef key : {"tp_x", "tp_y", "tp_z"})
      config.tensorGrid *= std::clamp<int64_t>(getCount({key}, 1), 1, 1 << 15);
    config.flashUsers.emplace_back("use_3d_tensor_parallel");
    config.unmodelled.emplace_back("use_3d_tensor_parallel");
    model.doubt = "it splits its matrices along several axes";
    if (model.type == "LlamaConfig" &&
        (model.experts > 1 || (config.fineGrainInterleave > 1 && config.degrees.tensor > 1)))
      stop("use_3d_tensor_parallel",
           "use_3d_tensor_parallel excludes experts and fine_grain_interleave", "False");
  }

  void checkLayers() {
    if (std::string type = in.readText(all, {"rotary_dtype"}); type == "float16" || type == "fp16")
      stop("rotary_dtype", "rotary_dtype cannot be float16 when use_legacy is False", "float32");
    std::string activation = in.readText(all, {"hidden_act"});
    std::vector<std::string> known = {"silu", "swiglu", "gelu", "fusedswiglu"};
    if (!activation.empty() && !is_contained(known, StringRef(activation).lower())) {
      std::string slip = findSlip(activation, known);
      in.stop("bad-input", config.find("hidden_act").position,
              "MindFormers 1.8 has no activation '" + activation + "'")
          .fix = slip.empty() ? "" : "set hidden_act: " + slip;
    }
    if (isOn({"bias_swiglu_fusion"}) && activation != "swiglu")
      stop("bias_swiglu_fusion", "bias_swiglu_fusion needs hidden_act: swiglu", "False");
    if (isOn({"fp16_lm_cross_entropy"}))
      stop("fp16_lm_cross_entropy", "fp16_lm_cross_entropy is not implemented", "False");
    if (getCount({"mtp_depth", "num_nextn_predict_layers", "mtp_num_layers"}, 0) > 1)
      stop("mtp_depth", "there may be only one layer for multi-token prediction", "1");
    if (isOn({"moe_router_enable_expert_bias"}, isDeepSeek()) && !isSigmoid())
      stop("moe_router_enable_expert_bias",
           "moe_router_enable_expert_bias needs moe_router_score_function: sigmoid", "False");
    if (int64_t chosen = getCount({"topk_group", "moe_router_group_topk"}, 0);
        chosen && model.experts < 2 && model.hasSizes)
      stop("topk_group", "a model without experts cannot choose groups of them", "null");
  }

  bool isDeepSeek() const { return model.type == "deepseek_v3"; }
  bool isSigmoid() {
    std::string function = in.readText(all, {"moe_router_score_function"});
    return function.empty() ? model.type != "qwen3" && model.type != "qwen3_moe"
                            : function == "sigmoid";
  }

  void checkExperts() {
    if (!isOn({"moe_grouped_gemm", "use_gmm"}))
      stop("moe_grouped_gemm", "experts are implemented only with moe_grouped_gemm", "True");
    if (isOn({"add_bias_linear"}))
      stop("add_bias_linear", "experts cannot have biases", "False");
    if (model.chosenExperts == 1 && !isSigmoid() && !isOn({"moe_router_pre_softmax"}))
      stop("moe_router_pre_softmax", "choosing one expert needs moe_router_pre_softmax", "True");
    if (model.denseLayers > model.layers)
      stop("first_k_dense_replace", "there are more dense layers than layers",
           Twine(model.layers - 1));

    std::string dispatcher = in.readText(all, {"moe_token_dispatcher_type"});
    if (dispatcher == "alltoall_deredundency")
      config.leastExpertDegree = getCount({"npu_nums_per_device"}, 8);
    else if (!is_contained<StringRef>({"", "alltoall", "alltoall_zero_redundancy"}, dispatcher))
      stop("moe_token_dispatcher_type", "there is no dispatcher '" + dispatcher + "'", "alltoall");
    checkGroups();
  }

  /// The router may first choose some groups of experts, and as many experts from each.
  void checkGroups() {
    int64_t groups = getCount({"n_group", "moe_router_num_groups"}, isDeepSeek() ? 8 : 0);
    int64_t chosen = getCount({"topk_group", "moe_router_group_topk"}, isDeepSeek() ? 4 : 0);
    if (chosen == 0)
      return;
    if (groups == 0 || model.experts % groups != 0) {
      SmallVector<int64_t> counts = listDivisors(model.experts);
      const auto *enough = lower_bound(counts, std::max(groups, chosen));
      groups = enough == counts.end() ? model.experts : *enough;
      stop("n_group",
           config.find("topk_group").key + " needs a number of groups that divides " +
               config.spell("expert_num", model.experts),
           Twine(groups));
    }
    if (chosen > groups || model.chosenExperts % chosen != 0) {
      int64_t most = std::min(chosen, groups);
      while (model.chosenExperts % most != 0)
        --most;
      stop("topk_group",
           config.spell("topk_group", chosen) + " must be at most " +
               config.spell("n_group", groups) + ", and divide " +
               config.spell("num_experts_chosen", model.chosenExperts),
           Twine(most));
    }
  }

  Document &in;
  Config &config;
  Model &model;
  const Document::Section &sizes, &moe;
  Document::Section all;
};

} // namespace

void readFeatures(Document &document, const Document::Section &sizes,
                  const Document::Section &moe) {
  FeatureReader(document, sizes, moe).run();
}

} // namespace shardopt::config
