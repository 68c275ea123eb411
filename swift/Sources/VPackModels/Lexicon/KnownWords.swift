import Foundation

/// All the words that a completer or a converter knows: the release's, the user's and the context's, less the blocked ones.
///
/// known.py explains its constants.
final class KnownWords {
    /// Words with how often each was seen.
    private final class Counted {
        let trie = GrowingTrie()
        private(set) var total = 0
        private let (words, share, damping): (Words, Double, Int)
        private var counts: [Text: (text: Text, count: Int)] = [:]

        init(_ words: Words, share: Double, damping: Int) {
            (self.words, self.share, self.damping) = (words, share, damping)
        }

        func set(_ text: Text, count: Int) {
            let folded = words.folded(text)
            total += count - (counts.updateValue((text, count), forKey: folded)?.count ?? 0)
            let cost = Int(Double(Cost.unit) * (10 - log(Double(count))))
            trie.add(text, keys: words.required(folded), cost: max(0, cost))
        }

        func count(of text: Text) -> Int { total == 0 ? 0 : counts[words.folded(text)]?.count ?? 0 }

        /// Only the word's own spelling counts, so that MacKenzie wins over the model's Mackenzie.
        func probability(of text: Text) -> Double {
            guard total > 0, let own = counts[words.folded(text)],
                text == own.text || text == words.capitalized(own.text)
            else { return 0 }
            return share * Double(own.count) / Double(total + damping)
        }
    }

    private static let (contextCharacters, addedStart) = (400, 8)
    private static let (listedShare, maxBoost) = (0.1, 3.0)
    private static let (listedWords, ownWords, completions) = (24, 4, 4)

    let slips: Slips
    /// Nil unless it lists words.
    let list: Lexicon?
    let readings: Readings?
    private var allowsOffensive = false
    private let blocked: MappedTrie?
    private let words: Words
    private var (head, typed) = (Text(), Text())
    private var context: Counted
    private var user: Counted
    private var (added, userBlocked) = (Set<Text>(), GrowingTrie())
    private var followed: (words: UserWords, revision: Int)?

    init(_ words: Words, lexicon: Lexicon?) {
        (self.words, slips, blocked) = (words, lexicon?.slips ?? Slips(), lexicon?.blocked)
        (list, readings) = (lexicon?.words.isEmpty == false ? lexicon : nil, lexicon?.conversion)
        (context, user) = (Self.newContext(words), Self.newUser(words))
    }

    /// Takes up any changes to the user's words, and to what the app allows.
    func follow(_ userWords: UserWords, allowsOffensive: Bool) {
        self.allowsOffensive = allowsOffensive
        let changes = userWords.changes(since: followed?.words === userWords ? followed?.revision : nil)
        followed = (userWords, changes.revision)
        if let blocked = changes.blocked {
            (user, added, userBlocked) = (Self.newUser(words), [], GrowingTrie())
            for pattern in blocked.flatMap({ words.patterns(blocking: Text($0)) }) {
                userBlocked.add([], keys: pattern, cost: 0)
            }
        }
        for word in changes.words {
            let text = Text(word.text)
            user.set(word.added ? text : asListed(text), count: max(1, word.picks + (word.added ? 1 : 0)))
            if word.added { added.insert(words.folded(text)) }
        }
    }

    /// Takes up the word that is being typed, and the text before it.
    func move(to whole: Text, typed: Text) {
        self.typed = words.folded(typed)
        guard !whole.suffix(Self.contextCharacters).elementsEqual(head) else { return }
        (head, context) = (Text(whole.suffix(Self.contextCharacters)), Self.newContext(words))
        guard list != nil else { return }
        for span in words.spans(in: head) where span.lowerBound > 0 || head.count < Self.contextCharacters {
            let text = words.withoutInnerEnd(Text(head[span]))
            if !words.isPhrase(text) { context.set(asListed(text), count: context.count(of: text) + 1) }
        }
    }

    func words(meantFor typos: Typos, ceiling: Double) -> [Match] {
        (list.map { typos.words(in: $0.words, most: Self.listedWords, ceiling: ceiling) } ?? [])
            + [user, context].flatMap {
                typos.words(in: $0.trie, most: Self.ownWords, ceiling: ceiling + Self.maxBoost)
            }
    }

    func completions(of typos: Typos) -> [Match] {
        (list.map { typos.completions(in: $0.words, most: Self.completions) } ?? [])
            + [user, context].flatMap { typos.completions(in: $0.trie, most: Self.completions) }
    }

    func users(starting start: Text) -> [Text] {
        if user.total == 0 { return [] }
        let found = Typos(start, words: words, slips: slips).completions(in: user.trie, most: Self.completions)
        return found.map(\.text).filter { $0.starts(with: start) }
    }

    func isKnown(_ word: Text) -> Bool {
        isUsers(word) || context.count(of: word) > 0 || !listed(word).isEmpty
    }

    func isUsers(_ word: Text) -> Bool { user.count(of: word) > 0 }

    /// Says whether the release or the user blocks a word, even if the app allows it.
    func isOffensive(_ word: Text) -> Bool {
        words.containsBlocked(userBlocked, in: word, after: [])
            || blocked.map { words.containsBlocked($0, in: word, after: []) } == true
    }

    /// Says whether a suggestion would finish something blocked. One that was typed in full is not refused.
    func isBlocked(_ text: Text) -> Bool {
        let folded = words.folded(text)
        if folded == typed { return false }
        if words.containsBlocked(userBlocked, in: text, after: head) { return true }
        let starts = 0...(!added.isEmpty && words.isPhrase(text) ? min(head.count, Self.addedStart) : 0)
        let isAdded = starts.contains { added.contains(words.folded(Text(head.suffix($0))) + folded) }
        guard let blocked, !allowsOffensive, !isAdded else { return false }
        return words.containsBlocked(blocked, in: text, after: head)
    }

    /// Gives the cost of a word that the model spelled, or of the start of one. It is infinite for a non-word.
    func unlistedCost(of word: Text, isWhole: Bool) -> Double {
        guard let list, !words.isPhrase(word) else { return 0 }
        let keys = words.bare(word)
        if !isWhole, list.words.walk(keys) != nil { return 0 }
        if isWhole, !listed(word).isEmpty || !listed(words.withoutInnerEnd(word)).isEmpty { return 0 }
        return list.unlistedCost.flatMap { list.hasStem(keys) ? $0 : nil } ?? .infinity
    }

    /// Gives the logarithm of the probability that the lists add to the model's.
    func prior(of text: Text) -> Double {
        var listed = frequency(of: text)
        if listed == 0, text.contains(" ") {
            listed = text.split(separator: " ", omittingEmptySubsequences: false).reduce(1) {
                $0 * frequency(of: Text($1))
            }
        }
        return log(Self.listedShare * listed + user.probability(of: text) + context.probability(of: text))
    }

    /// In nats: how much more often the user picks the word than its frequency would have it.
    func boost(of text: Text) -> Double {
        let count = Double(user.count(of: text))
        if count == 0 { return 0 }
        return min(max(0, log((count + 1) / (Double(user.total) * frequency(of: text) + 1))), Self.maxBoost)
    }

    private func listed(_ word: Text) -> [Form] {
        guard let list else { return [] }
        let folded = words.folded(word)
        return list.words.lookup(words.required(folded)).filter { $0.text == folded || words.folded($0.text) == folded }
    }

    private func frequency(of word: Text) -> Double {
        listed(word).reduce(0) { $0 + exp(-Double($1.cost) / Double(Cost.unit)) }
    }

    /// Takes the capitals off a word that may owe them to its place, or to the caps lock.
    private func asListed(_ word: Text) -> Text {
        let forms = listed(word)
        return forms.contains { $0.text == word } ? word : forms.min { $0.cost < $1.cost }?.text ?? word
    }

    private static func newContext(_ words: Words) -> Counted { Counted(words, share: 0.05, damping: 50) }
    private static func newUser(_ words: Words) -> Counted { Counted(words, share: 0.1, damping: 300) }
}
