// The Swift half of swift_library.py and conversion_keys.py. It prints one line of JSON.
//
//   Benchmark open TOKENIZER.table
//   Benchmark type MODEL KEYSTROKES.json USER_WORDS.json
import Foundation
import VPackModels

struct Keystroke: Decodable {
    let text: String
    /// Without any, the word is completed.
    let candidates: [String]
    /// If given, it is converted instead.
    let reading: String?
}

/// `ownOnly` leaves out the pages of mapped files.
func residentBytes(ownOnly: Bool = false) throws -> Double {
    let fields = try String(contentsOfFile: "/proc/self/statm", encoding: .utf8).split(separator: " ")
    let pages = fields[1...2].map { Double($0) ?? .nan }
    return (pages[0] - (ownOnly ? pages[1] : 0)) * Double(getpagesize())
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
    try model.prepare()
    let memory = try residentBytes(ownOnly: true)
    for each in keystrokes {
        let (before, start) = (model.statistics, ContinuousClock.now)
        if let reading = each.reading {
            _ = try model.convert(reading, after: each.text)
        } else {
            _ = try each.candidates.isEmpty ? model.complete(each.text) : model.rank(each.candidates, after: each.text)
        }
        let (whole, after) = (start.duration(to: .now), model.statistics)
        guard after.loads == before.loads else { continue }
        figures["own", default: []].append((whole - (after.timeInCoreML - before.timeInCoreML)) / .seconds(1))
        figures["calls", default: []].append(Double(after.calls - before.calls))
        figures["bytes", default: []].append(try residentBytes(ownOnly: true) - memory)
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
