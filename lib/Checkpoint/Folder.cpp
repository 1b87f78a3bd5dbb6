#include "Checkpoint/Folder.h"

#include "Checkpoint/Steps.h"
#include "Checkpoint/StrategyFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

constexpr StringLiteral kIndexSuffix = ".safetensors.index.json";

bool isSafetensors(StringRef name) { return name.ends_with_insensitive(".safetensors"); }

bool isPickle(StringRef name) {
  return is_contained<StringRef>({".bin", ".pt", ".pth", ".pkl", ".pickle", ".distcp"},
                                 sys::path::extension(name).lower());
}

/// Weights and strategies share the extension `.ckpt`.
bool isWeights(StringRef folder, StringRef name) {
  if (name.starts_with(".") || sys::fs::is_directory(joinPath(folder, name)))
    return false;
  if (!name.ends_with_insensitive(".ckpt"))
    return isSafetensors(name) || name.ends_with(kIndexSuffix);
  return !isStrategyFile(joinPath(folder, name));
}

/// Whether `name`, which came from a file, stays inside the folder that it is joined to.
bool staysInside(StringRef name) {
  return !name.empty() && !name.starts_with("/") && name.find_first_of({"\\\0", 2}) == name.npos &&
         !is_contained(split(name, '/'), "..");
}

Message makeDamage(StringRef path, const Twine &text) {
  return {Severity::Error, "bad-input", {path.str()}, text.str()};
}

/// Reads the files of one rank at one step.
class RankReader {
public:
  explicit RankReader(StringRef folder) { rank.folder = folder; }

  void read(ArrayRef<std::string> names) {
    SmallVector<StringRef> indexes(
        make_filter_range(names, [](StringRef name) { return name.ends_with(kIndexSuffix); }));
    if (indexes.size() > 1)
      return damage.push_back(makeDamage(rank.folder, "the folder has several indexes, '" +
                                                          indexes[0] + "' and '" + indexes[1] +
                                                          "'; give the path of one"));
    if (!indexes.empty())
      return readIndex(joinPath(rank.folder, indexes.front()));
    for (StringRef name : names) {
      // The same weights may be there in both formats.
      if (isSafetensors(name) || !is_contained(names, sys::path::stem(name).str() + ".safetensors"))
        readFile(name);
    }
    checkShardCount(names);
  }

  RankFiles rank;
  std::vector<Message> damage;

private:
  void readFile(StringRef name) {
    std::string path = joinPath(rank.folder, name);
    WeightFile weights;
    auto reader = name.ends_with_insensitive(".ckpt") ? readMindSporeCheckpoint : readSafetensors;
    if (Error error = File::open(path).moveInto(weights.file))
      return damage.push_back(makeDamage(path, toString(std::move(error))));
    if (Error error = reader(*weights.file).moveInto(weights.index))
      return damage.push_back(makeDamage(path, toString(std::move(error))));
    for (const StoredTensor &tensor : weights.index.tensors)
      if (auto [other, isNew] = fileOfTensor.try_emplace(tensor.name, name); !isNew) {
        damage.push_back({Severity::Error,
                          "overlap",
                          {path},
                          "'" + tensor.name + "' is stored both here and in '" + other->second +
                              "', and their names tell no steps apart"});
        damage.back().fix = "keep one checkpoint in the folder, or give the path of one file";
        return;
      }
    rank.files.push_back(std::move(weights));
  }

  void readIndex(StringRef path) {
    Expected<std::string> text = readSmallFile(path, kMaxJsonBytes);
    std::set<std::string> listed, files;
    auto readEntry = [&](StringRef tensor, const json::Value &value) -> Error {
      StringRef file = value.getAsString().value_or("");
      listed.insert(tensor.str());
      if (!files.insert(file.str()).second || (staysInside(file) && linksStayInside(file)))
        return Error::success();
      return createStringError("it puts '" + tensor + "' in '" + file +
                               "', which is outside its folder");
    };
    auto readMember = [&](StringRef key, StringRef value) -> Error {
      return key == "weight_map" ? forEachJsonValue(value, readEntry) : Error::success();
    };
    if (Error error = text ? forEachJsonMember(*text, readMember) : text.takeError())
      return damage.push_back(
          makeDamage(path, "cannot use the index: " + toString(std::move(error))));
    if (files.empty())
      return damage.push_back(makeDamage(path, "the index has no 'weight_map'"));
    for (StringRef file : files)
      if (damage.size() < 100)
        readFile(file);
    if (!damage.empty())
      return;
    std::vector<std::string> absent;
    for (const std::string &tensor : listed)
      if (!fileOfTensor.contains(tensor))
        absent.push_back(tensor);
    if (!absent.empty())
      damage.push_back({Severity::Error,
                        "missing-tensor",
                        {path.str()},
                        "the index lists " + listTensors(absent) + ", which no shard has"});
  }

  /// A file may be a link, as in Hugging Face's cache. A folder on the way to it may not.
  bool linksStayInside(StringRef file) const {
    for (StringRef parent = sys::path::parent_path(file); !parent.empty();
         parent = sys::path::parent_path(parent))
      if (sys::fs::is_symlink_file(joinPath(rank.folder, parent)))
        return false;
    return true;
  }

  /// Shards say how many they are even without their index: `model-00001-of-00003`.
  void checkShardCount(ArrayRef<std::string> names) {
    std::map<size_t, size_t> found;
    for (StringRef name : names)
      if (size_t total = 0; !sys::path::stem(name).rsplit("-of-").second.getAsInteger(10, total))
        ++found[total];
    for (auto [total, count] : found)
      if (count < total)
        damage.push_back(makeDamage(rank.folder, "only " + Twine(count) + " of the " +
                                                     Twine(total) + " shards are here"));
  }

  StringMap<std::string> fileOfTensor;
};

class FolderReader {
public:
  FolderReader(StringRef path, Problems &log) : log(log) { folder.path = path; }

  std::optional<Folder> read(StringRef wantedStep) {
    if (!findFiles() || !chooseStep(wantedStep))
      return std::nullopt;
    size_t errors = log.countErrors();
    readRecords();
    if (log.countErrors() > errors && !folder.record)
      return std::nullopt;
    return std::move(folder);
  }

private:
  bool fail(StringRef path, const Twine &text, const Twine &fix = "") {
    log.error("bad-input", {path.str()}, text).fix = fix.str();
    return false;
  }

  std::vector<std::string> list(StringRef path) {
    Expected<std::vector<std::string>> entries = listFolder(path);
    if (entries)
      return std::move(*entries);
    fail(path, toString(entries.takeError()));
    return {};
  }

  void addRank(int64_t rank, StringRef path) {
    folders[rank] = path;
    folder.rankFolders = folders.rbegin()->first + 1;
    for (const std::string &name : list(path)) {
      if (isWeights(path, name))
        names[rank].push_back(name);
      if (isPickle(name))
        pickle = joinPath(path, name);
    }
  }

  bool findFiles() {
    StringRef path = folder.path;
    if (!sys::fs::exists(path))
      return fail(path, "there is no such file or folder");
    if (!sys::fs::is_directory(path)) {
      StringRef parent = sys::path::parent_path(path);
      folders[0] = parent.empty() ? "." : parent;
      names[0] = {sys::path::filename(path).str()};
      return !isPickle(path) || failOnPickle(path);
    }

    size_t errors = log.countErrors();
    std::vector<std::string> entries = list(path);
    for (const std::string &name : entries) {
      std::optional<int64_t> rank = parseRankName(name);
      if (!rank || !sys::fs::is_directory(joinPath(path, name)))
        continue;
      if (folders.contains(*rank) || *rank >= kMaxRanks)
        return fail(joinPath(path, name), *rank >= kMaxRanks
                                              ? "the limit is " + itostr(kMaxRanks) + " ranks"
                                              : "this is a second folder of rank " + itostr(*rank));
      addRank(*rank, joinPath(path, name));
    }
    folder.hasRankFolders = !folders.empty();
    if (!folder.hasRankFolders && log.countErrors() == errors)
      addRank(0, path);
    if (log.countErrors() > errors)
      return false;
    return !names.empty() || findFilesBelow(entries);
  }

  bool failOnPickle(StringRef path) {
    return fail(path, "this is a pickle, which is never opened", "save the weights as safetensors");
  }

  /// A job's output folder has the ranks one level down, beside its strategy.
  bool findFilesBelow(ArrayRef<std::string> entries) {
    if (!pickle.empty())
      return failOnPickle(pickle);
    std::vector<std::string> candidates;
    bool isUnfinished = false;
    for (const std::string &name : entries) {
      std::string inner = joinPath(folder.path, name), first = joinPath(inner, "rank_0");
      isUnfinished |= StringRef(name).starts_with(".unfinished-");
      if (name.front() != '.' && sys::fs::is_directory(first) &&
          any_of(list(first), [&](StringRef file) { return isWeights(first, file); }))
        candidates.push_back(inner);
    }
    if (candidates.size() > 1)
      return fail(folder.path, "the folder holds several checkpoints: " + listNames(candidates),
                  "give one of them");
    if (candidates.empty())
      return fail(folder.path, isUnfinished ? "a conversion into this folder has not finished"
                                            : "the folder holds no .safetensors or .ckpt weights");
    folder.path = candidates.front();
    folders.clear();
    return findFiles();
  }

  void readStep(const Step &step, const FileNamesByRank &files) {
    folder.ranks.clear();
    folder.damaged.clear();
    folder.step = step.str();
    for (const auto &[rank, rankNames] : files) {
      RankReader reader(folders[rank]);
      reader.read(rankNames);
      if (reader.damage.empty())
        folder.ranks[rank] = std::move(reader.rank);
      else
        folder.damaged[rank] = std::move(reader.damage);
    }
  }

  static std::string describe(const Step &step) {
    return step.str().empty()
               ? "the files without a step"
               : "step " + step.str() + (step.restart ? " of restart " + itostr(step.restart) : "");
  }

  bool chooseStep(StringRef wanted) {
    std::map<Step, FileNamesByRank> steps = groupByStep(names);
    if (!wanted.empty()) {
      std::vector<std::string> known;
      for (const auto &[step, files] : reverse(steps)) {
        known.push_back(describe(step));
        if (step.str() == wanted)
          return readStep(step, files), true;
      }
      return fail(folder.path, "there is no step " + wanted + ", only " + joinWords(known));
    }

    std::vector<std::string> skipped;
    const std::pair<const Step, FileNamesByRank> *latestCommon = nullptr;
    for (const auto &entry : reverse(steps)) {
      const auto &[step, files] = entry;
      // Files without a step are something else, such as the weights that training began from.
      if (step.str().empty() && steps.size() > 1)
        continue;
      std::vector<int64_t> lacking;
      for (int64_t rank : make_first_range(names))
        if (!files.contains(rank))
          lacking.push_back(rank);
      if (!lacking.empty()) {
        skipped.push_back(describe(step) + " is absent from " + listRanks(lacking));
        continue;
      }
      latestCommon = latestCommon ? latestCommon : &entry;
      readStep(step, files);
      if (folder.damaged.empty()) {
        if (!skipped.empty())
          log.warning("incomplete-step", {folder.path},
                      "taking " + describe(step) + ", because " + joinWords(skipped, "and", 4));
        return true;
      }
      const Message &first = folder.damaged.begin()->second.front();
      skipped.push_back(describe(step) + " is damaged (" + first.position.file + ": " + first.text +
                        ")");
    }
    if (latestCommon)
      return readStep(latestCommon->first, latestCommon->second), true;

    Message &message = log.error("mixed-steps", {folder.path}, "no step was saved by every rank");
    for (const auto &[step, files] : reverse(steps))
      if (message.notes.size() < 8)
        message.notes.push_back(
            {{}, describe(step) + ": " + listRanks(to_vector(make_first_range(files)))});
    message.fix = "fetch the missing files of one step; ranks of different steps make no model";
    return false;
  }

  /// Training may have saved later steps beside the files that a record is about.
  bool isAboutOtherFiles(const RankRecord &record, const RankFiles &rank) const {
    return !record.files.empty() && all_of(record.files, [&](StringRef name) {
      return staysInside(name) && sys::fs::exists(joinPath(rank.folder, name)) &&
             none_of(rank.files, [&](const WeightFile &weights) {
               return sys::path::filename(weights.file->getPath()) == name;
             });
    });
  }

  void readRecords() {
    std::map<int64_t, RankRecord> records;
    for (const auto &[rank, files] : folder.ranks) {
      std::string path = joinPath(files.folder, kRecordName);
      if (!sys::fs::exists(path))
        continue;
      Expected<std::string> text = readSmallFile(path, kMaxJsonBytes);
      auto parsed = text ? parseRankRecord(*text) : text.takeError();
      if (!parsed) {
        fail(path, toString(parsed.takeError()));
        folder.record.reset();
        return;
      }
      if (isAboutOtherFiles(*parsed, files))
        continue;
      records[rank] = std::move(*parsed);
      if (Error error =
              folder.record ? Error::success() : parseRecord(*text).moveInto(folder.record))
        return (void)fail(path, toString(std::move(error)));
    }
    if (!folder.record)
      return;
    folder.step = folder.record->step;
    if (folder.hasRankFolders) {
      checkRecords(records);
    } else {
      // One rank's folder was given, and the others are missing from that.
      auto node = folder.ranks.extract(0);
      node.key() = records[0].rank;
      folder.ranks.insert(std::move(node));
    }
  }

  void checkRecords(const std::map<int64_t, RankRecord> &records) {
    const auto &[firstRank, first] = *records.begin();
    std::map<int64_t, StringRef> sources;
    std::vector<int64_t> foreign;
    for (const auto &[rank, files] : folder.ranks) {
      auto record = records.find(rank);
      if (record == records.end() || record->second.signature != first.signature ||
          any_of(record->second.sources, [&](const auto &source) {
            return sources.try_emplace(source.first, source.second).first->second != source.second;
          }))
        foreign.push_back(rank);
      else if (record->second.rank != rank)
        folder.damaged[rank].push_back(
            {Severity::Error,
             "overlap",
             {files.folder},
             "this folder was written for rank " + itostr(record->second.rank) +
                 ", so that rank's slices are held twice and those of rank " + itostr(rank) +
                 " are not here"});
    }
    for (int64_t rank : make_first_range(folder.damaged))
      folder.ranks.erase(rank);
    if (foreign.empty())
      return;
    log.error("mixed-steps", {folder.path},
              listRanks(foreign) + " did not come from the same conversion as rank " +
                  Twine(firstRank))
        .fix = "convert all ranks again from one source, with --overwrite";
    folder.record.reset();
  }

  Problems &log;
  Folder folder;
  std::map<int64_t, std::string> folders;
  /// Without the ranks whose folders hold no weights.
  FileNamesByRank names;
  std::string pickle;
};

} // namespace

std::optional<int64_t> parseRankName(StringRef name) {
  uint32_t rank = 0;
  if (!name.consume_front_insensitive("rank") || name.ltrim("_-").getAsInteger(10, rank))
    return std::nullopt;
  return rank;
}

std::optional<Folder> Folder::open(StringRef path, StringRef step, Problems &log) {
  return FolderReader(path, log).read(step);
}

} // namespace shardopt::checkpoint
