// The Swift half of swift_library.py. It prints one line of JSON.
//
//   Benchmark open TOKENIZER.table
//   Benchmark type MODEL KEYSTROKES.json USER_WORDS.json
import Foundation
import VPackModels

struct Keystroke: Decodable {
    let text: String
    /// Without any, the word is completed.
    let candidates: [String]
}

func residentBytes() throws -> Double {
    let pages = try String(contentsOfFile: "/proc/self/statm", encoding: .utf8).split(separator: " ")[1]
    return (Double(pages) ?? .nan) * Double(getpagesize())
}

func open(_ table: URL) throws -> [String: [Double]] {
    let (memory, start) = (try residentBytes(), ContinuousClock.now)
    let tokenizer = try Tokenizer(contentsOf: table)
    _ = try tokenizer.encode("I'll see you tomorrow, 今天的天气")
    let seconds = start.duration(to: .now) / .seconds(1)
    return try withExtendedLifetime(tokenizer) { try ["seconds": [seconds], "bytes": [residentBytes() - memory]] }
}

func type(_ keystrokes: [Keystroke], on model: LanguageModel, userWords: URL) throws -> [String: [Double]] {
    model.userWords = try UserWords(contentsOf: userWords)
    var figures: [String: [Double]] = [:]
    for each in keystrokes {
        let (before, start) = (model.statistics, ContinuousClock.now)
        _ = try each.candidates.isEmpty ? model.complete(each.text) : model.rank(each.candidates, after: each.text)
        let (whole, after) = (start.duration(to: .now), model.statistics)
        guard after.loads == before.loads else { continue }
        figures["own", default: []].append((whole - (after.timeInCoreML - before.timeInCoreML)) / .seconds(1))
        figures["calls", default: []].append(Double(after.calls - before.calls))
    }
    return figures
}

let paths = CommandLine.arguments.dropFirst(2).map { URL(fileURLWithPath: $0) }
let figures =
    try CommandLine.arguments[1] == "open"
    ? open(paths[0])
    : type(
        JSONDecoder().decode([Keystroke].self, from: Data(contentsOf: paths[1])),
        on: LanguageModel(contentsOf: paths[0]), userWords: paths[2])
print(String(decoding: try JSONEncoder().encode(figures), as: UTF8.self))
