// The report as text and as JSON, and its timeline as a Chrome trace.

#include "Report/Document.h"
#include "Support/Wording.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Unicode.h"

using namespace llvm;

namespace shardopt {

static constexpr size_t kMaxTextRows = 24, kTextWidth = 100;

/// Three figures, in the largest of `units` (which rise by thousands) that leaves at least 1.
static std::string formatScaled(double amount, ArrayRef<StringLiteral> units) {
  for (; amount >= 999.5 && units.size() > 1; units = units.drop_front())
    amount /= 1000;
  std::string text;
  raw_string_ostream(text) << format(amount < 999.5 ? "%.3g " : "%.0f ", amount) << units.front();
  return text;
}

std::string formatAmount(double amount, Unit unit) {
  static constexpr StringLiteral kWork[] = {"FLOP",  "kFLOP", "MFLOP", "GFLOP",
                                            "TFLOP", "PFLOP", "EFLOP"};
  static constexpr StringLiteral kTimes[] = {"ns", "us", "ms", "s"};
  if (unit == Unit::Bytes)
    return formatBytes(amount);
  if (unit == Unit::Flops)
    return formatScaled(amount, kWork);
  if (unit == Unit::Seconds)
    return amount == 0 ? "0 s" : formatScaled(amount * 1e9, kTimes);
  if (unit != Unit::Share)
    return formatv("{0:f0}", amount);
  std::string percent = formatv("{0:f1}", std::max(100 * amount, 0.0));
  return percent.substr(0, percent.size() - (percent.ends_with(".0") ? 2 : 0)) + "%";
}

json::Value toJSON(const Cell &cell) {
  if (const auto *text = std::get_if<std::string>(&cell))
    return json::isUTF8(*text) ? *text : json::fixUTF8(*text);
  const auto *number = std::get_if<double>(&cell);
  if (!number || !std::isfinite(*number))
    return nullptr;
  constexpr double kLargestInteger = 0x1p62;
  if (*number == std::round(*number) && std::abs(*number) < kLargestInteger)
    return static_cast<int64_t>(*number);
  return *number;
}

/// A name from the input must not steer the terminal.
static std::string makePrintable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

static std::string formatCell(const Cell &cell, Unit unit) {
  if (const auto *number = std::get_if<double>(&cell))
    return formatAmount(*number, unit);
  const auto *text = std::get_if<std::string>(&cell);
  return text ? makePrintable(*text) : "-";
}

static size_t getWidth(StringRef text) {
  int width = sys::unicode::columnWidthUTF8(text);
  return width < 0 ? text.size() : width;
}

static void printTable(const Table &table, raw_ostream &out) {
  auto shown = ArrayRef(table.rows).take_front(kMaxTextRows);
  std::vector<std::string> lines(shown.size() + 1);
  for (auto [index, column] : enumerate(table.columns)) {
    if (column.title.empty() || all_of(shown, [&](auto &row) { return row[index] == Cell(); }))
      continue;
    std::vector<std::string> cells = {column.title.str()};
    for (const std::vector<Cell> &row : shown)
      cells.push_back(formatCell(row[index], column.unit));
    size_t width = *max_element(to_vector(map_range(cells, getWidth)));
    for (auto [line, cell] : zip_equal(lines, cells)) {
      std::string gap(width - getWidth(cell), ' ');
      line += "  " + (column.unit == Unit::Text ? cell + gap : gap + cell);
    }
  }
  out << '\n' << makePrintable(table.title) << '\n';
  for (StringRef line : lines)
    out << line.rtrim() << '\n';
  if (table.rows.size() > shown.size())
    out << "  ... and " << table.rows.size() - shown.size() << " more in --report=json\n";
}

static void printList(StringRef title, ArrayRef<std::string> items, raw_ostream &out) {
  if (!items.empty())
    out << '\n' << title << '\n';
  for (const std::string &item : items) {
    std::string line = "  -", text = makePrintable(item);
    for (StringRef word : split(text, ' ')) {
      if (line.size() > 3 && line.size() + word.size() >= kTextWidth)
        out << std::exchange(line, "   ") << '\n';
      line += " " + word.str();
    }
    out << line << '\n';
  }
}

void printText(const Document &document, raw_ostream &out) {
  constexpr unsigned kLabelWidth = 28;
  out << makePrintable(document.headline) << "\n\nThe most on any device, in one run\n";
  for (const auto &[column, value] : document.figures)
    if (!column.title.empty() && value != Cell())
      out << "  " << left_justify(column.title, kLabelWidth) << formatCell(value, column.unit)
          << '\n';
  printList("What to change", document.advice, out);
  if (!document.proposedPlan.empty())
    out << "\nThe best-balanced borders, to paste into the plan\n" << document.proposedPlan;
  for (const Table &table : document.tables)
    if (!table.title.empty() && !table.rows.empty())
      printTable(table, out);
  printList("What this rests on", document.assumptions, out);
}

void printJSON(const Document &document, raw_ostream &out) {
  json::OStream stream(out, 1);
  stream.object([&] {
    for (const auto &[column, value] : document.figures)
      stream.attribute(column.key, toJSON(value));
    for (const Table &table : document.tables)
      stream.attributeArray(table.key, [&] {
        // A row to a line keeps a long table short, and easy to search.
        for (const std::vector<Cell> &row : table.rows)
          stream.rawValue([&](raw_ostream &line) {
            json::OStream fields(line);
            fields.object([&] {
              for (auto [column, cell] : zip_equal(table.columns, row))
                fields.attribute(column.key, toJSON(cell));
            });
          });
      });
    stream.attribute("proposed_plan",
                     document.proposedPlan.empty() ? nullptr : toJSON(document.proposedPlan));
    stream.attribute("advice", toJSONArray(document.advice));
    stream.attribute("assumptions", toJSONArray(document.assumptions));
  });
  out << '\n';
}

void printTrace(const Costs &costs, raw_ostream &out) {
  static constexpr StringLiteral kCategories[] = {"forward", "backward", "backward input",
                                                  "backward weight", "transfer"};
  const Simulation &simulation = costs.chosen.simulation;
  // The format counts in microseconds. Without times, the step is drawn as one second.
  double scale = 1e6 / (costs.isTimed || simulation.time == 0 ? 1 : simulation.time);
  json::OStream stream(out);
  auto addName = [&](StringRef kind, size_t rank, const std::string &name) {
    stream.value(json::Object{{"ph", "M"},
                              {"name", kind},
                              {"pid", 0},
                              {"tid", rank},
                              {"args", json::Object{{"name", name}}}});
  };
  auto addSpan = [&](int64_t rank, StringRef category, std::string name, double begin, double end,
                     json::Object details) {
    // Viewers round `ts` and `dur` to nanoseconds separately, which could make spans overlap.
    double first = std::round(begin * scale * 1e3), last = std::round(end * scale * 1e3);
    stream.value(json::Object{{"ph", "X"},
                              {"name", std::move(name)},
                              {"cat", category},
                              {"pid", 0},
                              {"tid", rank},
                              {"ts", first / 1e3},
                              {"dur", (last - first) / 1e3},
                              {"args", std::move(details)}});
  };
  stream.object([&] {
    stream.attributeArray("traceEvents", [&] {
      addName("process_name", 0, costs.isTimed ? "estimated step" : "step, scaled to one second");
      for (size_t rank : seq(simulation.ranks.size()))
        addName("thread_name", rank, "rank " + utostr(rank));
      for (const TimedAction &timed : simulation.timeline) {
        const Action &action = costs.schedule.ranks[timed.action.rank][timed.action.index];
        addSpan(timed.action.rank,
                kCategories[std::min(static_cast<size_t>(action.kind), std::size(kCategories) - 1)],
                action.str(), timed.begin, timed.end,
                json::Object{{"stage", action.stage}, {"micro_batch", action.microBatch}});
      }
      if (costs.step.training)
        for (auto [rank, totals] : enumerate(costs.getGradientTotals(*costs.step.training)))
          if (totals.collectiveTime > 0)
            addSpan(static_cast<int64_t>(rank), "transfer", "gradients", simulation.time,
                    simulation.time + totals.collectiveTime,
                    json::Object{{"bytes", totals.sentBytes}});
    });
  });
  out << '\n';
}

} // namespace shardopt
