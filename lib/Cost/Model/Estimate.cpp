#include "Cost/Model/Estimate.h"

#include "Models/Weights.h"

#include <cmath>

using namespace llvm;
using namespace shardopt::models;

namespace shardopt::search {

/// A stored activation is written, read by the next op, and made from about as much again.
constexpr double kTouchesPerActivation = 3;
/// Past this many micro-batches for each stage, a schedule only repeats itself.
constexpr int64_t kSimulatedRounds = 4;

static double real(int64_t number) { return static_cast<double>(number); }
static double getBytes(StringRef type) { return type == "f32" ? 4 : 2; }

void Times::add(const Times &other, double times) {
  for (auto [own, more] : zip(seconds, other.seconds))
    own += more * times;
}

/// A layer or a table, for one micro-batch on one device.
struct Estimator::Piece {
  Times forward, backward;
  /// What it keeps for the backward pass: in all, if it is recomputed, and the part of the former
  /// that selective recomputation drops.
  double kept = 0, input = 0, selective = 0;
  double elements = 0, expertElements = 0;
};

struct Estimator::Stage {
  struct Chunk {
    Times forward, backward;
    double kept = 0, layersKept = 0;
  };

  std::vector<Chunk> chunks;
  int64_t layers = 0;
  /// For one layer that is being recomputed, or for the logits.
  double working = 0;
  double state = 0, update = 0;

  Times getPassTimes() const {
    Times times;
    for (const Chunk &chunk : chunks) {
      times.add(chunk.forward);
      times.add(chunk.backward);
    }
    return times;
  }

  /// Any of the chunks in flight may be the largest.
  double getKept(int64_t flying, double Chunk::*member = &Chunk::kept) const {
    double largest = 0;
    for (const Chunk &chunk : chunks)
      largest = std::max(largest, chunk.*member);
    return largest * real(flying);
  }
};

Estimator::Estimator(const Config &config, const Cluster &cluster)
    : config(config), model(config.model), cluster(cluster) {
  for (int64_t layer : {int64_t{0}, std::min(model.denseLayers, model.layers - 1)}) {
    Elements &elements = layers[model.hasExperts(layer)] = {};
    for (const Weight &weight : listLayerWeights(model, layer))
      (weight.isExpert()      ? elements.experts
       : weight.tensorDim < 0 ? elements.whole
                              : elements.split) += real(weight.countElements());
  }
}

double Estimator::getTokenWork(bool hasExperts, double attentionShare) const {
  const Elements &elements = layers[hasExperts];
  double active =
      elements.split + elements.whole +
      (hasExperts ? elements.experts * real(model.chosenExperts) / real(model.experts) : 0);
  return 2 * active + 2 * attentionShare * real(model.sequence * model.heads) *
                          real(model.headSize + model.rotarySize + model.valueSize);
}

double Estimator::getHeadShare() const {
  return 2 * real(model.vocabulary * model.hidden) /
         getTokenWork(model.hasExperts(model.layers - 1), 1);
}

double Estimator::countStepWork(const Degrees &degrees) const {
  double work = 2 * real(model.vocabulary * model.hidden);
  for (int64_t layer = 0; layer < model.layers; ++layer)
    work += getTokenWork(model.hasExperts(layer), 1);
  return 3 * work * real(degrees.getGlobalBatch()) * real(model.sequence);
}

/// Among `size` ranks that are `stride` apart. Ranks run through pp, dp, cp and mp, the last
/// fastest.
static double timeCollective(const Cluster &cluster, const Degrees &degrees, Collective kind,
                             int64_t size, int64_t stride, double bytes) {
  Cut cut{size, static_cast<int32_t>(stride), 0};
  return cluster.getCollectiveSeconds(
      kind, size == 1 ? DeviceGroup() : cluster.locateGroup(cut, degrees.countDevices()), bytes);
}

Estimator::Piece Estimator::describeLayer(const Degrees &degrees, bool hasExperts) const {
  const Elements &elements = layers[hasExperts];
  double tensor = real(degrees.tensor), bytes = getBytes(model.computeType),
         hidden = real(model.hidden);
  double tokens = real(degrees.getPassBatch() * model.sequence) / real(degrees.context);
  double residualShare = degrees.splitsSequence ? 1 / tensor : 1;

  // The counts of Korthikanti et al. (2022), section 4, with grouped heads, gates and experts.
  double ffn =
      hasExperts ? real(model.expertFfn * model.chosenExperts + model.sharedFfn) : real(model.ffn);
  double keys = real(model.kvHeads * (model.headSize + model.rotarySize + model.valueSize));
  double queries = real(model.heads * (model.headSize + model.rotarySize + model.valueSize));
  double routed = hasExperts ? real(model.chosenExperts) * hidden * bytes : 0;
  double routedShare = model.keepsExpertsWhole ? residualShare : 1;
  double scores = degrees.usesFlashAttention ? 0
                                             : real(model.heads * model.sequence) *
                                                   (model.hasDropout ? 2 * bytes + 1 : bytes);
  Piece piece;
  piece.input = tokens * hidden * bytes * residualShare;
  piece.kept =
      tokens * (hidden * (4 * bytes + (model.hasDropout ? 2 : 0)) * residualShare +
                2 * routed * routedShare +
                ((queries + keys + (model.isGated ? 3 : 2) * ffn) * bytes + scores) / tensor);
  piece.selective = tokens * ffn * bytes / tensor;
  piece.elements = elements.split / tensor + elements.whole;
  piece.expertElements =
      elements.experts / real(degrees.expert) / (model.keepsExpertsWhole ? 1 : tensor);

  // Flash attention skips the masked half, and computes the scores again in the backward pass.
  double share = degrees.usesFlashAttention ? 0.5 : 1;
  double work = tokens * getTokenWork(hasExperts, share) / tensor;
  double scoreWork = work - tokens * getTokenWork(hasExperts, 0) / tensor;
  double weights = piece.elements + piece.expertElements;
  double traffic = cluster.getComputeSeconds(0, kTouchesPerActivation * piece.kept);
  piece.forward[Use::Compute] = cluster.getComputeSeconds(work, weights * bytes) + traffic;
  piece.backward[Use::Compute] =
      2 * piece.forward[Use::Compute] +
      cluster.getComputeSeconds(degrees.usesFlashAttention ? scoreWork / 2 : 0) +
      cluster.getComputeSeconds(0, 2 * weights * getBytes(model.parameterType));

  // An all-gather and a reduce-scatter send as much as the all-reduce that they replace.
  double sums = hasExperts && model.keepsExpertsWhole ? 1 : 2;
  double reduced =
      (sums + (hasExperts && !model.keepsExpertsWhole ? real(model.chosenExperts) - 1 : 0));
  piece.forward[Use::Tensor] = piece.backward[Use::Tensor] =
      sums * timeCollective(cluster, degrees, Collective::AllReduce, degrees.tensor, 1,
                            tokens * hidden * bytes * reduced / sums);
  double gather = timeCollective(cluster, degrees, Collective::AllGather, degrees.context,
                                 degrees.tensor, tokens * keys * bytes / tensor);
  piece.forward[Use::Context] = gather;
  piece.backward[Use::Context] = 2 * gather;
  int64_t stride = model.keepsExpertsWhole ? 1 : degrees.tensor * degrees.context;
  if (hasExperts)
    piece.forward[Use::Expert] = piece.backward[Use::Expert] =
        2 * timeCollective(cluster, degrees, Collective::AllToAll, degrees.expert, stride,
                           tokens * routed * routedShare);
  return piece;
}

Estimator::Piece Estimator::describeTable(const Degrees &degrees, bool isHead) const {
  double tokens = real(degrees.getPassBatch() * model.sequence) / real(degrees.context);
  bool isSplit = config.splitsVocabulary(degrees);
  double rows = real(model.vocabulary) / (isSplit ? real(degrees.tensor) : 1);
  Piece piece;
  if (!isHead || !model.isTied || degrees.pipeline > 1)
    piece.elements = (rows + (isHead ? 0 : real(model.positions))) * real(model.hidden);
  if (isSplit)
    (isHead ? piece.backward : piece.forward)[Use::Tensor] =
        timeCollective(cluster, degrees, Collective::AllReduce, degrees.tensor, 1,
                       tokens * real(model.hidden) * getBytes(model.computeType));
  if (!isHead)
    return piece;
  // The loss is computed in 32 bits.
  piece.kept = tokens * rows * 4;
  piece.forward[Use::Compute] = cluster.getComputeSeconds(2 * tokens * rows * real(model.hidden)) +
                                cluster.getComputeSeconds(0, kTouchesPerActivation * piece.kept);
  piece.backward[Use::Compute] = 2 * piece.forward[Use::Compute];
  return piece;
}

/// The share of a chunk's `layers` that a table of layers to recompute selects.
static double getShare(const Table &table, int64_t row, int64_t stage, int64_t layers,
                       int64_t ofStage) {
  int64_t among = table.rank == 2 ? layers : ofStage;
  return among ? real(std::clamp<int64_t>(table.get(row, stage), 0, among)) / real(among) : 0;
}

std::vector<Estimator::Stage> Estimator::describeStages(const Degrees &degrees) const {
  const Piece kinds[] = {describeLayer(degrees, false),
                         model.experts > 1 ? describeLayer(degrees, true) : Piece()};
  std::vector<int64_t> counts = config.countChunkLayers(degrees);
  std::vector<Stage> stages(degrees.pipeline);
  std::vector<Piece> held(degrees.pipeline);
  for (auto [index, count] : enumerate(counts))
    stages[index % stages.size()].layers += count;

  int64_t first = 0;
  for (auto [index, count] : enumerate(counts)) {
    int64_t row = static_cast<int64_t>(index) / degrees.pipeline,
            rank = static_cast<int64_t>(index) % degrees.pipeline;
    Stage &stage = stages[rank];
    Stage::Chunk &chunk = stage.chunks.emplace_back();
    double full = getShare(degrees.recompute, row, rank, count, stage.layers);
    double selective =
        std::max(getShare(degrees.selectRecompute, row, rank, count, stage.layers) - full, 0.0);
    auto add = [&](const Piece &piece, double number) {
      chunk.forward.add(piece.forward, number);
      chunk.backward.add(piece.backward, number);
      held[rank].elements += piece.elements * number;
      held[rank].expertElements += piece.expertElements * number;
    };
    int64_t dense =
        model.experts > 1 ? std::clamp<int64_t>(model.denseLayers - first, 0, count) : count;
    for (auto [piece, number] : zip(kinds, std::array{real(dense), real(count - dense)})) {
      add(piece, number);
      chunk.backward[Use::Recompute] +=
          number *
          (full * piece.forward.getTotal() +
           selective * cluster.getComputeSeconds(0, kTouchesPerActivation * piece.selective));
      chunk.layersKept +=
          number * (full * piece.input + (1 - full) * piece.kept - selective * piece.selective);
      if (number > 0 && full > 0)
        stage.working = std::max(stage.working, piece.kept);
    }
    chunk.kept = chunk.layersKept;
    if (index == 0)
      add(describeTable(degrees, /*isHead=*/false), 1);
    if (index + 1 == counts.size()) {
      Piece head = describeTable(degrees, /*isHead=*/true);
      add(head, 1);
      // The logits and their gradient.
      stage.working = std::max(stage.working, 2 * head.kept);
    }
    first += count;
  }

  Training training{Optimizer::Adam,
                    degrees.shardsOptimizer ? OptimizerSharding::State : OptimizerSharding::None};
  int64_t replicas = degrees.data * degrees.context;
  int64_t spread = model.keepsExpertsWhole ? degrees.tensor : 1;
  int64_t expertReplicas = std::max<int64_t>(replicas * spread / degrees.expert, 1);
  double bytes = getBytes(model.parameterType);
  for (auto [stage, piece] : zip(stages, held))
    for (auto [elements, count, stride] : {std::tuple(piece.elements, replicas, degrees.tensor),
                                           std::tuple(piece.expertElements, expertReplicas,
                                                      degrees.tensor * degrees.expert / spread)}) {
      if (elements == 0)
        continue;
      int64_t sharers = config.optimizerGroup ? std::min(config.optimizerGroup, count) : count;
      ModelState state = estimateModelState(training, elements, bytes, sharers);
      stage.state += state.getTotal();
      stage.update += cluster.getComputeSeconds(0, state.getTotal() + state.optimizer);
      for (GradientExchange exchange : getGradientExchanges(training, elements * bytes, count))
        stage.update +=
            timeCollective(cluster, degrees, exchange.kind, count, stride, exchange.operandBytes);
    }
  return stages;
}

static int64_t countSimulated(const Degrees &degrees) {
  return std::min(degrees.countPasses(), kSimulatedRounds * degrees.pipeline);
}

static Schedule makeSchedule(const Degrees &degrees) {
  return shardopt::makeSchedule(ScheduleKind::OneForwardOneBackward, degrees.pipeline,
                                degrees.pipeline * degrees.getChunks(), countSimulated(degrees));
}

ArrayRef<int64_t> Estimator::getInFlight(const Degrees &degrees) {
  std::vector<int64_t> &flying =
      inFlight[{degrees.pipeline, degrees.getChunks(), countSimulated(degrees)}];
  if (flying.empty())
    for (const std::vector<Action> &row : makeSchedule(degrees).ranks) {
      int64_t now = 0, most = 0;
      for (const Action &action : row)
        most = std::max(most, now += action.kind == ActionKind::Forward ? 1 : -1);
      flying.push_back(most);
    }
  return flying;
}

bool Estimator::fitRecompute(Degrees &degrees, double limit) {
  ArrayRef<int64_t> flying = getInFlight(degrees);
  auto getMemory = [&](const Stage &stage, size_t rank) {
    return stage.state + stage.working + stage.getKept(flying[rank]);
  };
  degrees.recompute = {0, {{kEveryLayer}}};
  std::vector<Stage> least = describeStages(degrees);
  for (auto [rank, stage] : enumerate(least))
    if (getMemory(stage, rank) > limit)
      return false;
  degrees.recompute = {};
  std::vector<int64_t> counts;
  for (auto [rank, stage] : enumerate(describeStages(degrees))) {
    // Memory falls evenly with each layer, once there is room to recompute one.
    double most = least[rank].state + least[rank].working + stage.getKept(flying[rank]);
    double share = getMemory(stage, rank) <= limit
                       ? 0
                       : (most - limit) / (most - getMemory(least[rank], rank));
    counts.push_back(
        std::min(static_cast<int64_t>(std::ceil(share * real(stage.layers))), stage.layers));
  }
  if (all_of_zip(counts, least,
                 [](int64_t count, const Stage &stage) { return count == stage.layers; }))
    degrees.recompute = {0, {{kEveryLayer}}};
  else if (sum_of(counts) > 0)
    degrees.recompute = {1, {counts}};
  return true;
}

Estimate Estimator::estimate(const Degrees &degrees, bool simulates) {
  std::vector<Stage> stages = describeStages(degrees);
  ArrayRef<int64_t> flying = getInFlight(degrees);
  Estimate result;
  Times busiest;
  double update = 0, all = 0;
  for (auto [stage, count] : zip(stages, flying)) {
    Times times = stage.getPassTimes();
    all += times.getTotal();
    if (times.getTotal() > busiest.getTotal())
      busiest = times;
    update = std::max(update, stage.update);
    double activations = stage.getKept(count) + stage.working;
    result.layerActivations =
        std::max(result.layerActivations, stage.getKept(count, &Stage::Chunk::layersKept));
    if (stage.state + activations > result.getMemory())
      std::tie(result.state, result.activations) = std::pair(stage.state, activations);
  }
  result.times.add(busiest, real(degrees.countPasses()));
  result.times[Use::Gradients] = update;
  if (degrees.pipeline == 1)
    return result;

  // Each tensor-parallel rank sends its share of what crosses a border.
  double sent = real(degrees.getPassBatch() * model.sequence * model.hidden) *
                getBytes(model.computeType) / real(degrees.context * degrees.tensor);
  int64_t stageDevices = degrees.countDevices() / degrees.pipeline, chunks = degrees.getChunks();
  auto getTransfer = [&](int64_t from) {
    DeviceGroup pair =
        cluster.locatePair(from * stageDevices, (from + 1) % degrees.pipeline * stageDevices);
    return cluster.getCollectiveSeconds(Collective::Send, pair, sent);
  };
  if (!simulates) {
    result.times[Use::Pipeline] =
        (all - busiest.getTotal()) / real(chunks) +
        2 * real(degrees.pipeline * chunks) * getTransfer(degrees.pipeline - 1);
    return result;
  }
  PipelineCosts costs = PipelineCosts::chain(degrees.pipeline * chunks, countSimulated(degrees));
  for (auto [index, cost] : enumerate(costs.stages)) {
    const Stage::Chunk &chunk = stages[index % stages.size()].chunks[index / stages.size()];
    cost = {chunk.forward.getTotal(), chunk.backward.getTotal(), 0, chunk.kept};
  }
  for (StageEdge &edge : costs.edges)
    edge.transferTime = getTransfer(edge.from % degrees.pipeline);
  result.times[Use::Pipeline] = std::max(simulate(makeSchedule(degrees), costs).time -
                                             busiest.getTotal() * real(costs.microBatches),
                                         0.0);
  return result;
}

} // namespace shardopt::search
