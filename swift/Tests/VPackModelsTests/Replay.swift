import Foundation
import VPackModels

/// Replays one release's fixtures, and keeps the figures for the receipt.
struct Replay {
    private let model: LanguageModel
    private let fixtures: Fixtures
    private(set) var result: Receipt.Release

    init(_ name: String, _ fixtures: Fixtures) throws {
        model = try LanguageModel.bundled(name)
        self.fixtures = fixtures
        result = Receipt.Release(
            modelVersion: model.version, packages: fixtures.packages, estimatedBytes: model.estimatedMemory)
    }

    mutating func run() throws {
        for (name, expected) in fixtures.files {
            check("files", try sha256(of: model.folder.appendingPathComponent(name)) == expected, "\(name) has changed")
        }
        for row in fixtures.tokenization {
            let ids = try model.tokenizer.encode(String(row.text))
            check("tokenizations", ids == row.ids, "\(String(row.text).debugDescription) gives \(ids), not \(row.ids)")
        }
        var times: [String: [Double]] = [:]
        for each in fixtures.cases {
            let (loads, start) = (model.statistics.loads, ContinuousClock.now)
            let outcome = Result { () throws(VPackError) in try each.request.run(on: model) }
            let milliseconds = start.duration(to: .now) / .milliseconds(1)
            let kind = each.refusal != nil ? "refusals" : each.request.kind
            let problem = compare(outcome, with: each)
            check(
                kind, problem == nil, "after \(String(each.request.text.suffix(30)).debugDescription): \(problem ?? "")"
            )
            if each.refusal == nil {
                times[model.statistics.loads > loads ? "with_loading" : kind, default: []].append(milliseconds)
            }
        }
        result.milliseconds = times.mapValues { ["median": $0.sorted()[$0.count / 2], "largest": $0.max() ?? 0] }
        model.unload()
    }

    private mutating func check(_ kind: String, _ passed: Bool, _ problem: @autoclosure () -> String) {
        result.checks[kind, default: 0] += 1
        if !passed { result.failures.append(problem()) }
    }

    /// Says what is wrong with an outcome, if anything is.
    private mutating func compare(_ outcome: Result<Answer, VPackError>, with wanted: Fixtures.Case) -> String? {
        switch outcome {
        case .failure(let error):
            return error.refusal == wanted.refusal ? nil : "\(error)"
        case .success(.converted(let found)):
            return compare(found, with: (wanted.results ?? []) + wanted.runnersUp)
        case .success(.scored(let found)):
            guard let expected = wanted.results else { return "it was not refused as \(wanted.refusal ?? "")" }
            let (count, others) = (expected.count, expected + wanted.runnersUp)
            guard found.correction?.codePoints == expected.first?.correction else {
                return "Python did not give the correction \(found.correction ?? "nil")"
            }
            // A ranking has each candidate's place once, and a completion each word.
            let distinct = Set(found.map { wanted.request.count == nil ? [UInt32($0.index)] : $0.text.codePoints })
            guard found.count == count, distinct.count == count else {
                return "it gave \(found.map(\.text)), not \(count) texts"
            }
            for (item, inItsPlace) in zip(found, expected) {
                guard let own = ([inItsPlace] + others).first(where: { $0.text == item.text.codePoints }),
                    own.problem == item.problem?.refusal,
                    own.replaces ?? [] == item.replaces.codePoints, own.needsSpace ?? false == item.needsSpace
                else { return "Python did not give \(item)" }
                let score = item.problem == nil ? item.logProbability : nil
                let pairs = [
                    (own.score, score), (own.reading, item.readingLogProbability),
                    (own.plain, item.plainLogProbability),
                ]
                let errors = pairs.map { error($0, $1) }
                result.largestError = errors.reduce(result.largestError) { max($0, $1?.size ?? 0) }
                result.toleranceUsed = errors.reduce(result.toleranceUsed) { max($0, $1?.share ?? 0) }
                guard errors.allSatisfy({ $0?.share ?? 2 <= 1 }) else { return "\(item) is not Python's \(own)" }
                // Two texts may change places only if their scores are equal within the tolerance.
                guard error(inItsPlace.score, score)?.share ?? 2 <= 1 else { return "\(item.text) is out of order" }
            }
            return nil
        }
    }

    /// Rounding may change which of two poor texts the search keeps. So only the best must be one of Python's.
    private mutating func compare(_ found: [Conversion], with expected: [Fixtures.Expected]) -> String? {
        func own(_ item: Conversion) -> Fixtures.Expected? {
            expected.first { $0.text == item.text.codePoints && $0.used == item.used }
        }
        guard let best = found.first, own(best) != nil, error(expected.first?.score, best.score)?.share ?? 2 <= 1 else {
            return "Python did not give \(found.first?.text ?? "nothing") first"
        }
        for item in found {
            guard let error = own(item).flatMap({ error($0.score, item.score) }) else { continue }
            result.largestError = max(result.largestError, error.size)
            result.toleranceUsed = max(result.toleranceUsed, error.share)
            if error.share > 1 { return "\(item) has another score than in Python" }
        }
        return nil
    }

    /// Gives the error, and the share of the tolerance that it takes. Nil if only one of the two exists.
    private func error(_ expected: Double?, _ found: Double?) -> (size: Double, share: Double)? {
        guard let expected, let found else { return expected == found ? (0, 0) : nil }
        let size = abs(expected - found)
        return (size, size / (fixtures.tolerance.absolute + fixtures.tolerance.relative * abs(expected)))
    }
}
