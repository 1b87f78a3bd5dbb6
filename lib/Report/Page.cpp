// The report as one HTML file: fixed markup, style and script (see Page/), and all else as data.

#include "Report/Document.h"
#include "Verify/Global/Narrator.h"

#include <set>

using namespace llvm;

namespace shardopt {
namespace {

#include "PageParts.inc"

/// Limits that keep the page quick. The script says so where one is passed.
constexpr int64_t kMaxRuns = int64_t{1} << 16;
constexpr size_t kMaxActions = 300'000, kMaxProfilePoints = 600, kMaxProfilesPoints = 60'000;

constexpr StringLiteral kUnitNames[] = {"text", "count", "bytes", "flops", "seconds", "share"};

json::Value describeColumn(const Column &column) {
  return json::Object{{"key", column.key},
                      {"title", column.title},
                      {"unit", kUnitNames[static_cast<size_t>(column.unit)]}};
}

json::Array describeAxes(ArrayRef<Cut> axes) {
  return json::Array(
      map_range(axes, [](Cut axis) -> json::Value { return json::Array{axis.size, axis.stride}; }));
}

class PageData {
public:
  PageData(const Document &document, const Costs &costs)
      : document(document), costs(costs), workload(costs.workload), graph(costs.graph),
        say(workload.program) {}

  json::Object build() && {
    json::Array figures, meshAxes;
    for (const Figure &figure : document.figures)
      figures.push_back(json::Array{describeColumn(figure.column), toJSON(figure.value)});
    for (const Mesh::Axis &axis : workload.devices.mesh.getAxes())
      meshAxes.push_back(json::Array{toJSON(axis.name), axis.size});
    json::Object data{{"headline", toJSON(document.headline)},
                      {"advice", toJSONArray(document.advice)},
                      {"assumptions", toJSONArray(document.assumptions)},
                      {"plan", toJSON(document.proposedPlan)},
                      {"pipelineAxis", describeAxes(workload.devices.pipelineAxis)},
                      {"nodes", graph.getNumNodes()}};
    data["figures"] = std::move(figures);
    data["mesh"] = std::move(meshAxes);
    data["tables"] = describeTables();
    data["tensors"] = describeTensors();
    data["memory"] = describeMemory();
    data["timeline"] = describeTimeline();
    data["splits"] = std::move(splits);
    data["layouts"] = std::move(layouts);
    data["strings"] = std::move(strings);
    return data;
  }

private:
  int64_t intern(const std::string &text) {
    auto [known, isNew] = stringIds.try_emplace(text, strings.size());
    if (isNew)
      strings.push_back(toJSON(text));
    return known->second;
  }

  json::Object describeTables() const {
    json::Object tables;
    for (const Table &table : document.tables) {
      json::Array rows;
      for (const std::vector<Cell> &row : table.rows)
        rows.push_back(toJSONArray(row));
      json::Object described{{"title", toJSON(table.title)},
                             {"columns", json::Array(map_range(table.columns, describeColumn))}};
      described["rows"] = std::move(rows);
      tables[table.key] = std::move(described);
    }
    return tables;
  }

  /// The runs of each position in the split's group, so that the script needs no layout algebra.
  int64_t describeSplit(const Split &split, int64_t size) {
    auto [known, isNew] = splitIds.try_emplace(
        getSpec(split, workload.devices.mesh).str() + itostr(size), splits.size());
    if (!isNew)
      return known->second;
    double runs = static_cast<double>(std::max<size_t>(split.getWeights().size(), 1));
    for (Cut cut : split.getCuts())
      runs *= static_cast<double>(cut.size);
    Cuts axes = split.getAxes();
    json::Array pieces;
    for (int64_t index : seq(runs > kMaxRuns || size == kDynamicSize ? 0 : split.getCount())) {
      json::Array piece;
      for (Run run : split.getRuns(size, deviceInGroup(axes, 0, index)))
        piece.push_back(json::Array{run.globalBegin, run.length});
      pieces.push_back(std::move(piece));
    }
    json::Object described{{"size", size == kDynamicSize ? json::Value(nullptr) : size},
                           {"axes", describeAxes(axes)}};
    described["pieces"] = std::move(pieces);
    splits.push_back(std::move(described));
    return known->second;
  }

  int64_t describeLayout(TensorId tensor) {
    const Layout &layout = workload.getMeshLayout(tensor);
    auto [known, isNew] =
        layoutIds.try_emplace({&layout, graph.tensor(tensor).value.getType()}, layouts.size());
    if (!isNew)
      return known->second;
    json::Array dims;
    for (auto [split, size] : zip_equal(layout.getSplits(), graph.getShape(tensor)))
      dims.push_back(describeSplit(split, size));
    layouts.push_back(json::Object{{"text", toJSON(say.layout(layout))},
                                   {"dims", std::move(dims)},
                                   {"pending", countDevices(layout.getPartialAxes())},
                                   {"bytes", toJSON(workload.getBytes(tensor, layout))}});
    return known->second;
  }

  /// Rows of name, layer, source, layout and stages. A dump's micro-batches share theirs.
  json::Array describeTensors() {
    json::Array rows;
    std::set<std::tuple<void *, uint32_t, int64_t, int32_t>> seen;
    for (auto [id, tensor] : enumerate(graph.getTensors())) {
      const NodeWork &work = workload.nodes[tensor.producer];
      const Node &producer = graph.node(tensor.producer);
      if (work.stages.empty() || producer.isMark() || producer.isConstant ||
          graph.getShape(id).empty())
        continue;
      int64_t layout = describeLayout(id);
      if (seen.emplace(tensor.value.getAsOpaquePointer(), work.layer, layout, work.stages[0])
              .second)
        rows.push_back(json::Array{intern(say.tensor(id)), intern(workload.layers[work.layer].name),
                                   intern(spellSource(graph, tensor.producer)), layout,
                                   json::Array(work.stages)});
    }
    return rows;
  }

  /// For each rank, rows of node, bytes, op and source. Of each stretch only the highest is kept.
  json::Array describeMemory() {
    ArrayRef<RankMemory> ranks = costs.step.memory.ranks;
    size_t points = std::clamp<size_t>(kMaxProfilesPoints / ranks.size(), 1, kMaxProfilePoints);
    json::Array profiles;
    for (const RankMemory &rank : ranks) {
      json::Array rows;
      size_t stretch = std::max<size_t>(divideCeil(rank.profile.size(), points), 1);
      for (size_t begin = 0; begin < rank.profile.size(); begin += stretch) {
        auto [node, bytes] = *max_element(
            ArrayRef(rank.profile).drop_front(begin).take_front(stretch), less_second());
        rows.push_back(json::Array{node, toJSON(bytes), intern(say.node(node)),
                                   intern(spellSource(graph, node))});
      }
      profiles.push_back(std::move(rows));
    }
    return profiles;
  }

  /// Six numbers for each action. Times are in millionths of the whole.
  json::Object describeTimeline() const {
    const Simulation &simulation = costs.chosen.simulation;
    double scale = simulation.time > 0 ? 1e6 / simulation.time : 0;
    json::Array numbers;
    for (const TimedAction &timed : simulation.timeline) {
      if (simulation.timeline.size() > kMaxActions)
        break;
      const Action &action = costs.schedule.ranks[timed.action.rank][timed.action.index];
      for (int64_t number : std::initializer_list<int64_t>{
               timed.action.rank, static_cast<int64_t>(action.kind), action.stage,
               action.microBatch, std::lround(timed.begin * scale), std::lround(timed.end * scale)})
        numbers.push_back(number);
    }
    json::Object timeline{{"seconds", costs.isTimed ? toJSON(simulation.time) : nullptr}};
    timeline["actions"] = std::move(numbers);
    return timeline;
  }

  const Document &document;
  const Costs &costs;
  const Workload &workload;
  const Graph &graph;
  Narrator say;
  json::Array strings, splits, layouts;
  StringMap<int64_t> stringIds, splitIds;
  DenseMap<std::pair<const Layout *, mlir::Type>, int64_t> layoutIds;
};

} // namespace

void printPage(const Document &document, const Costs &costs, raw_ostream &out) {
  std::string data;
  raw_string_ostream(data) << json::Value(PageData(document, costs).build());
  out << kBody << "<style>\n"
      << kStyle << "</style>\n<script id=\"data\" type=\"application/json\">";
  // Without a '<', no name from the input can end the element.
  interleave(split(data, '<'), out, "\\u003c");
  out << "</script>\n<script>\n" << kScript << "</script>\n";
}

} // namespace shardopt
