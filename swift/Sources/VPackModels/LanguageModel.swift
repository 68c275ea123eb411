import CoreML
import Foundation
import Synchronization

/// One of vpack's releases, which ranks candidates, completes words and converts readings on the CPU.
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
    private let memory: MemoryEstimate
    private let memoryBudget: Int
    private let completionCacheBytes: Int?
    private let monitor = Monitor()
    private let session = Mutex<Session?>(nil)
    private let preferences = Mutex((userWords: UserWords(), allowsOffensiveWords: false))
    private let wantsUnload = Atomic(false)
    private let wantsDrop = Atomic(false)
    private static let sharedModels = Mutex([String: LanguageModel]())

    /// The names of the models in this package.
    public static var bundledNames: [String] { BundledReleases.names }

    /// Gives the process's one instance of a model of this package, which the first call opens with its budget.
    ///
    /// iOS makes many controllers for one keyboard, and may keep the old ones. They must not each load a model.
    public static func shared(_ name: String, memoryBudget: Int? = nil) throws(VPackError) -> LanguageModel {
        try sharedModels.withLock { models throws(VPackError) in
            if let model = models[name] { return model }
            let model = try bundled(name, memoryBudget: memoryBudget)
            models[name] = model
            return model
        }
    }

    /// Opens a new instance of a model of this package, by its release folder's name. It loads nothing yet.
    ///
    /// - Parameters:
    ///   - memoryBudget: The bytes for loading, calls and caches together. The default is 40 MB, or the build's
    ///     `--max-memory` if that is less. Less costs calls, and changes no result.
    ///   - completionCacheBytes: Sizes what `complete` keeps between keystrokes, in place of the budget.
    public static func bundled(_ name: String, memoryBudget: Int? = nil, completionCacheBytes: Int? = nil)
        throws(VPackError) -> LanguageModel
    {
        try LanguageModel(
            contentsOf: BundledReleases.folder(of: name), memoryBudget: memoryBudget,
            completionCacheBytes: completionCacheBytes)
    }

    /// Opens a copy of one folder of the package's `Releases`, such as one that the app downloaded.
    public init(contentsOf folder: URL, memoryBudget: Int? = nil, completionCacheBytes: Int? = nil) throws(VPackError) {
        self.folder = folder
        manifest = try Manifest.read(from: folder)
        memory = manifest.memory ?? .unknown
        self.memoryBudget = memoryBudget ?? memory.budget
        self.completionCacheBytes = completionCacheBytes
        tokenizer = try Tokenizer(manifest.table(manifest.tokenizer, in: folder))
        guard tokenizer.count <= manifest.vocabSize else {
            throw .unreadableFile(
                folder.appendingPathComponent(manifest.tokenizer), "it has more tokens than the model")
        }
    }

    /// What `complete` and `convert` know of this user. It starts empty: set it to what the app has stored.
    public var userWords: UserWords {
        get { preferences.withLock { $0.userWords } }
        set { preferences.withLock { $0.userWords = newValue } }
    }

    /// Lifts the release's block on words, but not the user's own.
    public var allowsOffensiveWords: Bool {
        get { preferences.withLock { $0.allowsOffensiveWords } }
        set { preferences.withLock { $0.allowsOffensiveWords = newValue } }
    }

    public var version: String { manifest.modelVersion }
    /// Whether `rank` takes a reading.
    public var takesReadings: Bool { manifest.rules.readingPrompt != nil }
    /// Whether `complete` and `wholeWords` work. They do unless its only graph is a `rank` that gives no logits.
    public var canComplete: Bool { manifest.completion != nil }
    /// Whether `convert` works. It does if the lexicon has readings.
    public var canConvert: Bool { manifest.conversion != nil }
    public var statistics: Statistics { monitor.statistics.withLock { $0 } }
    /// The bytes that vpack estimates for this budget. It is over the budget if even the smallest calls and caches are.
    public var estimatedMemory: Int? { manifest.memory?.sizes(within: memoryBudget).total }

    /// Loads the model now, so that the first keystroke need not wait. It blocks, and does nothing if it is loaded.
    ///
    /// With `batch`, the function for completion still waits for its first use, as it may double the memory.
    ///
    /// - Throws: `notEnoughMemory`, with nothing loaded, if the process may not take what the model needs.
    public func prepare() throws(VPackError) {
        try request { session in
            if canComplete { _ = try completer(of: session) }
            if canConvert { _ = try converter(of: session) }
        }
    }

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

    /// Suggests whole words that finish or correct the text's last word, or that follow the text if it ends in none.
    ///
    /// - Parameters:
    ///   - text: All that is before the cursor. Only its end is read.
    ///   - count: The most words to return.
    /// - Returns: The words, best first. The list also has the `correction` that a space should commit.
    /// - Throws: `invalidRequest` unless the model `canComplete`.
    public func complete(_ text: String, count: Int = 3) throws(VPackError) -> [ScoredText] {
        try request { try completer(of: $0).complete(Text(text), count: count) }
    }

    /// Converts a reading, such as pinyin, kana or romaji, to text. Call it after each key, with all the keys so far.
    ///
    /// - Parameters:
    ///   - reading: What was typed and is not committed yet, of at most 256 code points.
    ///   - context: The text before it. Only its end is read.
    ///   - count: The most candidates to return.
    /// - Returns: Texts for the whole reading, best first, and then words for its start, which leave a `rest`.
    /// - Throws: `invalidRequest` unless the model `canConvert`.
    public func convert(_ reading: String, after context: String = "", count: Int = 5) throws(VPackError)
        -> [Conversion]
    {
        try request { try converter(of: $0).convert(Text(reading), after: Text(context), count: count) }
    }

    /// Makes each request that is running or waiting throw `cancelled`, before its next call of Core ML.
    ///
    /// Cancelling a request's own task does the same. What was cached stays.
    public func cancel() {
        monitor.cancellations.wrappingAdd(1, ordering: .relaxed)
    }

    /// Frees the caches, and keeps the model loaded. Call it as the keyboard hides: no memory warning comes then.
    ///
    /// It does not wait for a running request, which frees them as it ends.
    public func dropCaches() {
        wantsDrop.store(true, ordering: .sequentiallyConsistent)
        freeWhatIsWanted()
    }

    /// Like `dropCaches`, but frees the loaded functions too. The next request loads them again.
    public func unload() {
        wantsUnload.store(true, ordering: .sequentiallyConsistent)
        freeWhatIsWanted()
    }

    private func completer(of session: Session) throws -> Completer {
        let completer = try session.completer()
        completer.known.follow(userWords, allowsOffensive: allowsOffensiveWords)
        return completer
    }

    private func converter(of session: Session) throws -> Converter {
        let converter = try session.converter()
        converter.follow(userWords, allowsOffensive: allowsOffensiveWords)
        return converter
    }

    private func freeWhatIsWanted() {
        while wantsUnload.load(ordering: .sequentiallyConsistent) || wantsDrop.load(ordering: .sequentiallyConsistent) {
            let freed: Void? = session.withLockIfAvailable { session in
                if wantsDrop.exchange(false, ordering: .sequentiallyConsistent) { session?.dropCaches() }
                if wantsUnload.exchange(false, ordering: .sequentiallyConsistent) { autoreleasepool { session = nil } }
            }
            if freed == nil { return }  // whoever has the lock comes here next
        }
    }

    private func request<Answer: Sendable>(_ work: @Sendable (Session) throws -> Answer) throws(VPackError) -> Answer {
        let cancellations = monitor.cancellations.load(ordering: .relaxed)
        defer { freeWhatIsWanted() }
        do {
            return try session.withLock { kept in
                try monitor.begin(after: cancellations)
                let session = try kept ?? load()
                kept = session
                return try work(session)
            }
        } catch {
            throw VPackError(error)
        }
    }

    private func load() throws -> Session {
        // The app needs room to grow too.
        var sizes = memory.sizes(within: min(memoryBudget, availableMemory().map { $0 / 4 * 3 } ?? .max))
        if let completionCacheBytes { sizes.predictions = completionCacheBytes / (4 * manifest.vocabSize) }
        return try Session(manifest, in: folder, tokenizer: tokenizer, sizes: sizes, monitor: monitor)
    }
}
