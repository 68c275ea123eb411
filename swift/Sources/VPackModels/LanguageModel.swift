import CoreML
import Foundation
import Synchronization

/// One of vpack's releases, which ranks candidates and completes words on the CPU.
///
/// Keep one for as long as the user types: it remembers the last context, and computes only what changed. Any thread
/// may use it, and requests take turns. They block, so keep them off the main thread.
public final class LanguageModel: Sendable {
    /// Totals since the model was opened.
    public struct Statistics: Sendable {
        public internal(set) var calls = 0
        /// The tokens that went into those calls. Cached ones do not count.
        public internal(set) var tokensComputed = 0
        /// How often a function was loaded.
        public internal(set) var loads = 0
        /// The time that Core ML took to compile, load and predict.
        public internal(set) var timeInCoreML = Duration.zero
    }

    /// The folder of the model's files.
    public let folder: URL
    public let tokenizer: Tokenizer

    private let manifest: Manifest
    private let monitor = Monitor()
    private let session = Mutex<Session?>(nil)
    private let wantsUnload = Atomic(false)

    /// The names of the models in this package.
    public static var bundledNames: [String] { BundledReleases.names }

    /// Opens a model of this package, by its release folder's name. Core ML loads nothing until it is needed.
    ///
    /// `completionCacheBytes` limits what `complete` keeps between keystrokes. Less costs calls, and changes no result.
    public static func bundled(_ name: String, completionCacheBytes: Int? = nil) throws(VPackError) -> LanguageModel {
        try LanguageModel(contentsOf: BundledReleases.folder(of: name), completionCacheBytes: completionCacheBytes)
    }

    /// Opens a copy of one folder of the package's `Releases`, such as one that the app downloaded.
    ///
    /// Its files are mapped into memory, so nothing may write into them while the model is open.
    public init(contentsOf folder: URL, completionCacheBytes: Int? = nil) throws(VPackError) {
        self.folder = folder
        var manifest = try Manifest.read(from: folder)
        if let completionCacheBytes { manifest.completion?.keptBytes = completionCacheBytes }
        self.manifest = manifest
        let table = folder.appendingPathComponent(manifest.tokenizer)
        tokenizer = try Tokenizer(contentsOf: table)
        guard tokenizer.count <= manifest.vocabSize else {
            throw .unreadableFile(table, "it has more tokens than the model")
        }
    }

    public var version: String { manifest.modelVersion }
    /// Whether `rank` takes a reading.
    public var takesReadings: Bool { manifest.rules.readingPrompt != nil }
    /// Whether `complete` and `wholeWords` work. They need the `batch` or the `stateless` graph.
    public var canComplete: Bool { manifest.completion != nil }
    public var statistics: Statistics { monitor.statistics.withLock { $0 } }

    /// Scores candidates that compete to follow a context.
    ///
    /// - Parameters:
    ///   - candidates: Each brings its own leading space, if it has one.
    ///   - context: The text before them. Only its end is read.
    ///   - priors: For each candidate, a number to add to its score, such as the logarithm of its frequency.
    ///   - reading: What was typed for them, such as kana or pinyin, if the model `takesReadings`.
    ///   - wholeWords: Scores the end of each candidate's last word too, so that "the" does not win for "theory".
    ///   - keepEnd: If false, a context that the model cannot read whole is refused.
    /// - Returns: All the candidates, best first. Ties keep the order given. One with a `problem` follows the others.
    public func rank(
        _ candidates: [String], after context: String, priors: [Double]? = nil, reading: String? = nil,
        wholeWords: Bool = false, keepEnd: Bool = true
    ) throws(VPackError) -> [ScoredText] {
        let (count, most) = (candidates.count, manifest.rules.maxCandidates)
        guard count <= most else {
            throw .unscorable(.tooManyCandidates, "\(count) candidates is over the limit of \(most); split the list")
        }
        let priors = priors ?? Array(repeating: 0, count: count)
        guard priors.count == count else {
            throw .invalidRequest(
                "\(priors.count) priors for \(count) candidates; give one for each, in the same order")
        }
        if reading != nil, wholeWords {
            throw .invalidRequest("a reading's prompt scores its own end; leave out wholeWords")
        }
        return try request { session in
            try session.scorer.rank(
                candidates.map(Text.init), after: Text(context), priors: priors, reading: reading.map(Text.init),
                keepEnd: keepEnd, ends: wholeWords ? session.completer() : nil)
        }
    }

    /// Suggests whole words that finish the text's last word, or that follow the text if it ends in none.
    ///
    /// - Parameters:
    ///   - text: All that is before the cursor. Only its end is read.
    ///   - count: The most words to return.
    /// - Returns: The words, best first.
    /// - Throws: `invalidRequest` unless the model `canComplete`.
    public func complete(_ text: String, count: Int = 3) throws(VPackError) -> [ScoredText] {
        try request { try $0.completer().complete(Text(text), count: count) }
    }

    /// Makes each request that is running or waiting throw `cancelled`, before its next call of Core ML.
    ///
    /// Cancelling a request's own task does the same. What was cached stays.
    public func cancel() {
        monitor.cancellations.wrappingAdd(1, ordering: .relaxed)
    }

    /// Drops the loaded functions and the caches. The next request loads what it needs again.
    ///
    /// It does not wait for a running request, which drops them as it ends.
    public func unload() {
        wantsUnload.store(true, ordering: .sequentiallyConsistent)
        unloadIfWanted()
    }

    private func unloadIfWanted() {
        guard wantsUnload.load(ordering: .sequentiallyConsistent) else { return }
        session.withLockIfAvailable { session in
            wantsUnload.store(false, ordering: .sequentiallyConsistent)
            autoreleasepool { session = nil }
        }
    }

    private func request(_ work: @Sendable (Session) throws -> [ScoredText]) throws(VPackError) -> [ScoredText] {
        let cancellations = monitor.cancellations.load(ordering: .relaxed)
        defer { unloadIfWanted() }
        do {
            return try session.withLock { kept in
                let session = try kept ?? Session(manifest, in: folder, tokenizer: tokenizer, monitor: monitor)
                kept = session
                try monitor.begin(after: cancellations)
                return try work(session)
            }
        } catch {
            throw VPackError(error)
        }
    }
}
