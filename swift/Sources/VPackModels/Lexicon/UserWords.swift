import Foundation
import Synchronization

/// The words that one user added, picked or blocked. Python's `vpack.UserWords` reads and writes the same file.
///
/// Any thread may change it, and a model follows at its next keystroke. Case and a curly apostrophe do not count.
public final class UserWords: Sendable {
    struct Word: Codable {
        var text: String
        var reading = ""
        var picks = 0
        /// Whether it was added by name, and not only picked.
        var added = false
    }

    struct Changes {
        let revision: Int
        /// For each word, one for each of its readings.
        fileprivate let changed: [[Word]]
        var words: [Word] { changed.map(UserWords.merged) }
        var readings: some Sequence<Word> { changed.joined() }
        /// If given, these are all the words, in place of any earlier ones.
        let blocked: [String]?
    }

    private struct Stored: Codable {
        var format = "vpack_user_words"
        var formatVersion = 1
        var words: [Word] = []
        var blocked: [String] = []
    }

    private struct State {
        /// By their small letters, with one for each reading.
        var words: [String: [Word]] = [:]
        var blocked: [String: String] = [:]
        var revision = 0
        /// The words of the last revisions, if each of those only added to one.
        var gains: [String] = []

        mutating func drop(_ lower: String) {
            (words[lower], blocked[lower], revision, gains) = (nil, nil, revision + 1, [])
        }
    }

    private static let (maxWords, maxCharacters, maxGains) = (50_000, 64, 256)
    private let state = Mutex(State())
    private let saving = Mutex(())

    public init() {}

    /// Reads what `save` wrote. With no file yet, there are no words.
    ///
    /// - Throws: `userWordsFile` if it is damaged, locked or of a newer version. Do not save over it then.
    public init(contentsOf file: URL) throws(VPackError) {
        let stored: Stored
        do {
            stored = try JSONDecoder.snakeCase().decode(Stored.self, from: Data(contentsOf: file))
        } catch CocoaError.fileReadNoSuchFile {
            return
        } catch {
            throw .userWordsFile(file, "it cannot be read (\(error.localizedDescription)); restore it")
        }
        guard stored.format == Stored().format, (1...Stored().formatVersion).contains(stored.formatVersion) else {
            throw .userWordsFile(file, "it has a format that this library does not read; update the app")
        }
        guard (stored.words.map(\.text) + stored.blocked).allSatisfy({ Self.checked($0) != nil }),
            stored.words.allSatisfy({ (0...Int(Int32.max)).contains($0.picks) })
        else { throw .userWordsFile(file, "it has a word that is empty or too long, or wrong picks; restore it") }
        state.withLock {
            $0.words = Dictionary(grouping: stored.words) { $0.text.lower }
            $0.blocked = Dictionary(stored.blocked.map { ($0.lower, $0) }) { $1 }
        }
    }

    /// The added and the learned words.
    public var words: [String] { state.withLock { $0.words.values.map { Self.merged($0).text } }.sorted() }
    public var blocked: [String] { state.withLock { $0.blocked.values.sorted() } }

    /// Suggests the word, spelled so, even if it was blocked. `reading` is its kana or pinyin.
    ///
    /// - Returns: False if it is not one line of 1 to 64 characters, or if 50,000 words have been added.
    @discardableResult
    public func add(_ word: String, reading: String = "") -> Bool {
        gain(Word(text: word, reading: reading, added: true))
    }

    /// Counts one pick of the word. What cannot be a word, such as a long paste, is passed over.
    public func learn(_ word: String, reading: String = "") {
        gain(Word(text: word, reading: reading, picks: 1))
    }

    /// Never suggests the word. It returns false as `add` does.
    @discardableResult
    public func block(_ word: String) -> Bool {
        guard let word = Self.checked(word) else { return false }
        return state.withLock {
            guard $0.blocked.count < Self.maxWords else { return false }
            $0.drop(word.lower)
            $0.blocked[word.lower] = word
            return true
        }
    }

    /// Undoes all that was added, learned or blocked of the word.
    public func forget(_ word: String) {
        if let word = Self.checked(word) { state.withLock { $0.drop(word.lower) } }
    }

    /// Replaces the file in one step, so that a kill leaves the earlier one.
    public func save(to file: URL) throws(VPackError) {
        let encoder = JSONEncoder()
        (encoder.keyEncodingStrategy, encoder.outputFormatting) = (.convertToSnakeCase, .sortedKeys)
        do {
            try saving.withLock { _ in
                let (words, blocked) = state.withLock { ($0.words.values.flatMap { $0 }, $0.blocked.values.sorted()) }
                let stored = Stored(
                    words: words.sorted { ($0.text.lower, $0.reading) < ($1.text.lower, $1.reading) },
                    blocked: blocked)
                try FileManager.default.createDirectory(
                    at: file.deletingLastPathComponent(), withIntermediateDirectories: true)
                try encoder.encode(stored).write(to: file, options: .atomic)
            }
        } catch {
            throw .userWordsFile(file, "it was not written (\(error.localizedDescription)); free some space")
        }
    }

    /// Gives what changed since a revision, so that a model need not read all the words after each pick.
    func changes(since: Int?) -> Changes {
        state.withLock { state in
            if let since, state.revision - since <= state.gains.count {
                let gained = state.gains.suffix(state.revision - since).compactMap { state.words[$0] }
                return Changes(revision: state.revision, changed: gained, blocked: nil)
            }
            return Changes(
                revision: state.revision, changed: Array(state.words.values), blocked: Array(state.blocked.values))
        }
    }

    @discardableResult
    private func gain(_ new: Word) -> Bool {
        guard let text = Self.checked(new.text), let reading = new.reading.isEmpty ? "" : Self.checked(new.reading)
        else { return false }
        let lower = text.lower
        return state.withLock { state in
            if state.blocked[lower] != nil {
                guard new.added else { return false }
                state.drop(lower)
            }
            guard state.words[lower] != nil || Self.makeRoom(in: &state) else { return false }
            var readings = state.words[lower] ?? []
            let before = Self.merged(readings)
            var word =
                readings.firstIndex { $0.reading == reading }.map { readings.remove(at: $0) }
                ?? Word(text: text, reading: reading)
            // A picked word may owe its capital to the start of a sentence.
            if new.added || (text == text.lowercased() && !word.added) { word.text = text }
            (word.picks, word.added) = (word.picks + new.picks, word.added || new.added)
            readings.append(word)
            state.words[lower] = readings
            state.revision += 1
            state.gains = state.gains.suffix(Self.maxGains - 1) + [lower]
            let after = Self.merged(readings)
            if !before.text.isEmpty, (after.text, after.added) != (before.text, before.added) {
                state.gains = []  // a trie cannot unlearn a spelling
            }
            return true
        }
    }

    /// At the limit, forgets a tenth of the words: of those that were only picked, the least often.
    private static func makeRoom(in state: inout State) -> Bool {
        guard state.words.count >= maxWords else { return true }
        let picked = state.words.values.map(merged).filter { !$0.added }
        for word in picked.sorted(by: { ($0.picks, $0.text) < ($1.picks, $1.text) }).prefix(maxWords / 10) {
            state.drop(word.text.lower)
        }
        return state.words.count < maxWords
    }

    private static func merged(_ readings: [Word]) -> Word {
        let first = readings.min { ($0.added ? 0 : 1, $0.reading) < ($1.added ? 0 : 1, $1.reading) }
        return Word(text: first?.text ?? "", picks: readings.reduce(0) { $0 + $1.picks }, added: first?.added ?? false)
    }

    private static func checked(_ given: String) -> String? {
        let text = given.trimmingCharacters(in: .whitespacesAndNewlines).precomposedStringWithCanonicalMapping
        let isLine = !text.unicodeScalars.contains { $0.properties.generalCategory == .control }
        return isLine && (1...maxCharacters).contains(text.unicodeScalars.count) ? text : nil
    }
}

extension String {
    fileprivate var lower: String { lowercased().replacingOccurrences(of: "’", with: "'") }
}
