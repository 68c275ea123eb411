import Foundation
import VPackModels

/// What Python gave for one release, on vpack's portable runtime. Each text is a list of code points.
struct Fixtures: Decodable {
    struct Tolerance: Decodable {
        let absolute: Double
        let relative: Double
    }

    struct Tokenized: Decodable {
        let text: [UInt32]
        let ids: [Int]
    }

    /// With a `count`, a call of `convert` if it has a `reading`, and else of `complete`. Without one, of `rank`.
    struct Request: Decodable {
        let text: [UInt32]
        let candidates: [[UInt32]]
        let priors: [Double]?
        let reading: [UInt32]?
        let wholeWords: Bool
        let keepEnd: Bool
        let count: Int?
        /// What a new user did first: a method of `UserWords`, its word, and perhaps a reading.
        let userWords: [[String]]
        let allowOffensive: Bool
    }

    struct Expected: Decodable {
        let text: [UInt32]
        let score: Double?
        let reading: Double?
        let plain: Double?
        let problem: String?
        let replaces: [UInt32]?
        let needsSpace: Bool?
        let correction: [UInt32]?
        let used: Int?
    }

    struct Case: Decodable {
        let request: Request
        /// Best first.
        let results: [Expected]?
        /// For `complete`, the next words, since rounding may let one overtake.
        let runnersUp: [Expected]
        let refusal: String?
    }

    /// The SHA-256 of each model's list of files, and of each file.
    let packages: [String: String]
    let files: [String: String]
    let tolerance: Tolerance
    let tokenization: [Tokenized]
    let cases: [Case]

    private final class Marker {}

    /// The fixtures of all releases, by name.
    static func all() throws -> [String: Fixtures] {
        #if SWIFT_PACKAGE
            let bundle = Bundle.module
        #else
            let bundle = Bundle(for: Marker.self)  // in a test target of an app, as an iPhone needs
        #endif
        let folder = (bundle.resourceURL ?? bundle.bundleURL).appendingPathComponent("Fixtures")
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        var found: [String: Fixtures] = [:]
        for file in try FileManager.default.contentsOfDirectory(at: folder, includingPropertiesForKeys: nil)
        where !file.lastPathComponent.hasPrefix(".") {
            let name = file.deletingPathExtension().lastPathComponent
            found[name] = try decoder.decode(Fixtures.self, from: Data(contentsOf: file))
        }
        return found
    }
}

extension Fixtures.Request {
    var kind: String { count == nil ? "rankings" : reading == nil ? "completions" : "conversions" }

    func run(on model: LanguageModel) throws(VPackError) -> Answer {
        (model.userWords, model.allowsOffensiveWords) = (UserWords(), allowOffensive)
        for step in userWords {
            switch step[0] {
            case "add": model.userWords.add(step[1], reading: step.dropFirst(2).joined())
            case "block": model.userWords.block(step[1])
            default: model.userWords.learn(step[1])
            }
        }
        if let count, let reading {
            return try .converted(model.convert(String(reading), after: String(text), count: count))
        }
        if let count { return try .scored(model.complete(String(text), count: count)) }
        return try .scored(
            model.rank(
                candidates.map { String($0) }, after: String(text), priors: priors, reading: reading.map { String($0) },
                wholeWords: wholeWords, keepEnd: keepEnd))
    }
}

enum Answer {
    case scored([ScoredText])
    case converted([Conversion])
}

extension VPackError {
    /// The name that the fixtures have for it.
    var refusal: String {
        switch self {
        case .unscorable(let reason, _): reason.rawValue
        case .invalidRequest: "invalid_request"
        default: description
        }
    }
}

extension String {
    init(_ codePoints: [UInt32]) {
        self.init(String.UnicodeScalarView(codePoints.compactMap { Unicode.Scalar($0) }))
    }

    var codePoints: [UInt32] { unicodeScalars.map(\.value) }
}
