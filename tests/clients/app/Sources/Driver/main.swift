// Calls the library's public API for the tests. Each line of JSON on standard input gets one on standard output.
// Texts are lists of code points.
import Foundation
import VPackModels

struct Request: Decodable {
    let text: [UInt32]
    let candidates: [[UInt32]]
    let priors: [Double]?
    let reading: [UInt32]?
    let wholeWords: Bool
    let keepEnd: Bool
    let count: Int?
    let userWords: [[String]]
    let allowOffensive: Bool
}

struct Command: Decodable {
    enum Action: String, Decodable {
        case names, tokenize, request, prepare, dropCaches, unload, close
        /// These are in Keyboard.swift.
        case apply, type
        /// Each of these happens on another thread, once the request has made a call.
        case requestAndCancel, requestAndCancelTask, requestAndUnload
        /// Several threads make the request at once.
        case requestTogether
    }

    let action: Action
    /// A bundled model's name, or the path of a model or a tokenizer.
    let target: String?
    let texts: [[UInt32]]?
    let request: Request?
    let cacheBytes: Int?
    let budget: Int?
    /// What the process may still take, from now on.
    let available: Int?
    let edit: Edit?
    let keys: [String]?
}

struct Scored: Encodable, Equatable {
    let text: [UInt32]
    let index: Int
    let score: Double?
    var reading: Double?
    var plain: Double?
    var problem: String?
    var replaces: [UInt32] = []
    var needsSpace = false
    var correction: [UInt32]?
    var used: Int?
    var written: [UInt32]?
}

struct Reply: Encodable {
    var names: [String]?
    var ids: [[Int]]?
    var results: [Scored]?
    var together: [[Scored]?]?
    var refusal: String?
    var message: String?
    var edited: Edited?
    var shown: [Shown]?
    var statistics: [String: Int]?
}

func string(_ codePoints: [UInt32]) -> String {
    String(String.UnicodeScalarView(codePoints.compactMap { Unicode.Scalar($0) }))
}

func refusal(_ error: VPackError) -> Reply {
    let name =
        switch error {
        case .unscorable(let reason, _): reason.rawValue
        case .invalidRequest: "invalid_request"
        case .modelNotFound: "model_not_found"
        case .unreadableFile: "unreadable_file"
        case .userWordsFile: "user_words_file"
        case .coreML: "core_ml"
        case .notEnoughMemory: "not_enough_memory"
        case .cancelled: "cancelled"
        }
    return Reply(refusal: name, message: error.localizedDescription)
}

/// Each step is a method and its word, or its file. A request is a new user's, unless the first is `keep`.
func change(_ model: LanguageModel, by steps: [[String]]) throws(VPackError) {
    if steps.first?[0] != "keep" { model.userWords = UserWords() }
    for step in steps {
        switch step[0] {
        case "add": model.userWords.add(step[1], reading: step.dropFirst(2).joined())
        case "learn": model.userWords.learn(step[1], reading: step.dropFirst(2).joined())
        case "block": model.userWords.block(step[1])
        case "forget": model.userWords.forget(step[1])
        case "save": try model.userWords.save(to: URL(fileURLWithPath: step[1]))
        case "load": model.userWords = try UserWords(contentsOf: URL(fileURLWithPath: step[1]))
        default: break
        }
    }
}

func answer(_ request: Request, on model: LanguageModel) -> Reply {
    do throws(VPackError) {
        try change(model, by: request.userWords)
        model.allowsOffensiveWords = request.allowOffensive
        if let count = request.count, let reading = request.reading {
            let found = try model.convert(string(reading), after: string(request.text), count: count)
            return Reply(
                results: found.enumerated().map {
                    Scored(
                        text: $1.text.unicodeScalars.map(\.value), index: $0, score: $1.score, used: $1.used,
                        written: $1.reading.unicodeScalars.map(\.value))
                })
        }
        let found =
            if let count = request.count {
                try model.complete(string(request.text), count: count)
            } else {
                try model.rank(
                    request.candidates.map(string), after: string(request.text), priors: request.priors,
                    reading: request.reading.map(string),
                    wholeWords: request.wholeWords, keepEnd: request.keepEnd)
            }
        return Reply(
            results: found.map {
                Scored(
                    text: $0.text.unicodeScalars.map(\.value), index: $0.index,
                    score: $0.logProbability.isFinite ? $0.logProbability : nil, reading: $0.readingLogProbability,
                    plain: $0.plainLogProbability, problem: $0.problem.flatMap { refusal($0).refusal },
                    replaces: $0.replaces.unicodeScalars.map(\.value),
                    needsSpace: $0.needsSpace, correction: found.correction?.unicodeScalars.map(\.value))
            })
    } catch {
        return refusal(error)
    }
}

func perform(_ action: Command.Action, _ request: Request, on model: LanguageModel) async -> Reply {
    if action == .request { return answer(request, on: model) }
    let calls = model.statistics.calls
    let tasks = (0..<(action == .requestTogether ? 4 : 1)).map { _ in Task.detached { answer(request, on: model) } }
    while model.statistics.calls == calls { try? await Task.sleep(for: .milliseconds(1)) }
    switch action {
    case .requestAndCancel: model.cancel()
    case .requestAndCancelTask: tasks[0].cancel()
    default: model.unload()
    }
    var replies: [Reply] = []
    for task in tasks { replies.append(await task.value) }
    return tasks.count == 1 ? replies[0] : Reply(together: replies.map(\.results))
}

var models: [String: LanguageModel] = [:]

@MainActor func perform(_ command: Command) async throws(VPackError) -> Reply {
    if let available = command.available { setenv("VPACK_AVAILABLE_MEMORY", "\(available)", 1) }
    if let edit = command.edit { return Reply(edited: apply(edit)) }
    guard let target = command.target else { return Reply(names: LanguageModel.bundledNames) }
    let url = URL(fileURLWithPath: target)
    if command.action == .tokenize, target.hasSuffix(".table") {
        let tokenizer = try Tokenizer(contentsOf: url)
        return Reply(
            ids: try (command.texts ?? []).map { text throws(VPackError) in try tokenizer.encode(string(text)) })
    }
    if let keys = command.keys, !target.hasPrefix("/"), !LanguageModel.bundledNames.contains(target) {
        return Reply(shown: await type(keys) { Suggester(target, handler: $0) })
    }
    if models[target] == nil {
        models[target] =
            target.hasPrefix("/")
            ? try LanguageModel(contentsOf: url, memoryBudget: command.budget, completionCacheBytes: command.cacheBytes)
            : try LanguageModel.shared(target)
    }
    guard let model = models[target] else { return Reply() }
    var reply = Reply()
    if let keys = command.keys {
        reply.shown = await type(keys) {
            url.path == target ? Suggester(model, handler: $0) : Suggester(target, handler: $0)
        }
    }
    if command.action == .prepare { try model.prepare() }
    if command.action == .dropCaches { model.dropCaches() }
    if command.action == .unload { model.unload() }
    if command.action == .close { models[target] = nil }
    if let request = command.request { reply = await perform(command.action, request, on: model) }
    let totals = model.statistics
    reply.statistics = ["calls": totals.calls, "tokens": totals.tokensComputed, "loads": totals.loads]
    return reply
}

let (decoder, encoder) = (JSONDecoder(), JSONEncoder())
decoder.keyDecodingStrategy = .convertFromSnakeCase
encoder.keyEncodingStrategy = .convertToSnakeCase
while let line = readLine() {
    let command = try decoder.decode(Command.self, from: Data(line.utf8))
    var reply: Reply
    do { reply = try await perform(command) } catch { reply = refusal(error) }
    try FileHandle.standardOutput.write(contentsOf: encoder.encode(reply) + [10])
}
