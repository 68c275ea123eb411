/// One keystroke's answer: what the model spells and what the lexicon proposes, merged, and what a space commits.
///
/// keystroke.py explains its constants.
struct Keystroke {
    struct Completion {
        let text: Text
        let score: Double
        let needsSpace: Bool
        /// The form in which suggestions of the same word are equal.
        let identity: Text
    }

    private static let (typo, margin, unlisted, capital, oneMistake) = (1.0, 0.5, 4.0, 7.0, 8.0)
    private static let (noSentence, few, perCharacter) = (2.3, 6, 4.0)
    private static let (openers, sentenceEnds) = (Text("\"'“‘„«‹([{¿¡*"), Text(".!?\n"))

    private let cursor: Cursor
    private let tree: TokenTree
    private let known: KnownWords
    private let limits: Manifest.Completion
    private let count: Int
    private let head: Text
    /// Whether the word stands by itself, unlike a part of an address, a tag or a file's name.
    private let isApart: Bool
    private let startsSentence: Bool
    private let mayBeTypo: Bool

    private var typed: Typed { cursor.typed }
    private var words: Words { cursor.vocabulary.words }

    init(_ text: Text, cursor: Cursor, tree: TokenTree, known: KnownWords, limits: Manifest.Completion, count: Int) {
        (self.cursor, self.tree, self.known, self.limits, self.count) = (cursor, tree, known, limits, count)
        head = Text(text.dropLast(cursor.typed.text.count))
        let before = head.suffix(limits.lookBack).reversed().drop(while: Self.openers.contains)
        let (words, word, last) = (cursor.vocabulary.words, cursor.typed.wanted, before.drop { $0 == " " })
        isApart = before.first.map(words.spaces.contains) ?? true
        let title = last.first == "." ? words.trailing(last.dropFirst().reversed()) : []  // as in Dr. Ong
        let isAfterTitle = title.count < 5 && title.first.map(words.isCapital) == true
        startsSentence = last.first.map(Self.sentenceEnds.contains) != false && !isAfterTitle
        let isName = !cursor.typed.isShouted && word.dropFirst().contains(where: words.isCapital)
        mayBeTypo = !word.isEmpty && !isName && !word.contains(where: words.isDigit)
        known.move(to: head, typed: cursor.typed.text)
    }

    func answer() throws -> (suggestions: [Completion], correction: Text?) {
        guard typed.stem.isEmpty else { return try (best(spelled(ceiling: .infinity)), nil) }
        let (word, margin) = (typed.wanted, margin)
        let typos = Typos(word, words: words, slips: known.slips)
        let list = word.isEmpty ? nil : known.list
        let listed = list.map { typos.completions(in: $0.words, most: max(count, Self.few) + 1, isExact: true) } ?? []
        var found = try best(spelled(ceiling: ceiling(listed)))
        let floor = floor(found)
        let asTyped = proposals(Match(text: word, mistakes: 0), floor: floor)
        let own = found.first { [identity = typed.identity(of: word)] in $0.identity == identity }?.score
        // A fix is scored only if it could be shown, or could be the correction.
        let needed = min(floor, margin.map { max(own ?? -.infinity, known.prior(of: word)) + $0 } ?? .infinity)
        let mistaken = mayBeTypo ? known.words(meantFor: typos, ceiling: -needed) : []
        let fixes = mistaken.filter { $0.mistakes > 0 }.flatMap { proposals($0, floor: needed) }
        let isWord = known.isKnown(word)
        let others = completions(typos, listed, found, floor: floor) + (isWord && own == nil ? asTyped : [])
        let scored = try Search(tree: tree, cursor: cursor).run(fixes + others, needed: asTyped)

        let shown = scored.filter { (isWord || !asTyped.contains($0.proposal)) && !known.isBlocked($0.proposal.text) }
        found = best(found + shown.map(completion))
        let typedScore = scored.filter { asTyped.contains($0.proposal) }.map(\.score).max() ?? -.infinity
        guard let top = found.first, known.list != nil else { return (found, nil) }
        let least = max(top.score, typedScore - Self.unlisted) - Speller.hopeless
        found.removeAll { $0.score < least }
        guard var margin, typedScore > -.infinity,
            let fix = scored.filter({ fixes.contains($0.proposal) }).min(by: { $0.score > $1.score })
        else { return (found, nil) }
        if words.isCapital(word[0]), fix.proposal.cost > Self.typo { margin += Self.capital }
        margin += max(0, fix.proposal.cost - Self.oneMistake) / 2
        guard fix.score > max(typedScore + margin, least) else { return (found, nil) }
        // The second best is no guess at someone who meant a blocked word.
        return (found, known.isBlocked(fix.proposal.text) ? nil : completion(fix).text)
    }

    /// The lead that a correction needs over the typed word. Nil if that is to be left alone in any case.
    private var margin: Double? {
        let word = typed.wanted
        guard known.list != nil, isApart, mayBeTypo, word.count > 1 else { return nil }
        let isName = word.dropFirst(startsSentence ? 1 : 0).contains(where: words.isCapital)
        if isName || word.last.map(words.kind) == .inner || known.isUsers(word) || known.isOffensive(word) {
            return nil
        }
        if known.isKnown(word) { return Self.margin }
        return Self.margin - min(known.unlistedCost(of: word, isWhole: true), Self.unlisted)
    }

    /// Gives the cost past which the model need not spell, as the lexicon's completions would do as well.
    private func ceiling(_ listed: [Match]) -> Double {
        guard let list = known.list, !typed.wanted.isEmpty else { return .infinity }
        if listed.count <= Self.few, list.unlistedCost == nil { return -.infinity }  // they are all scored in one call
        let priors = listed.map { known.prior(of: $0.text) }.sorted(by: >)
        return priors.count >= count ? -priors[count - 1] : -(priors.first ?? -.infinity) + Speller.hopeless
    }

    private func spelled(ceiling: Double) throws -> [Completion] {
        let isJoined = head.last.map { !words.spaces.contains($0) } ?? false
        let speller = Speller(tree: tree, cursor: cursor, known: known, limits: limits, count: count, ceiling: ceiling)
        return try speller.run().map { path in
            let text = path.suggestion(at: cursor)
            let proposal = Proposal(text: text, cost: -known.boost(of: text), prior: known.prior(of: text))
            return Completion(
                text: text, score: Scored(proposal: proposal, logProbability: -path.cost).score,
                needsSpace: isJoined && cursor.isAfterSpace(path.draft), identity: typed.identity(of: text))
        }
    }

    /// Proposes what the model would not have spelled: a word after a mistake, or one that the lists favour.
    private func completions(_ typos: Typos, _ listed: [Match], _ found: [Completion], floor: Double) -> [Proposal] {
        if typos.keys.isEmpty, let last = head.last, !words.spaces.contains(last) {
            return words.isPhrase([last]) ? phrases(floor: floor) : []
        }
        var seen = Set<Match>()
        return (listed + known.completions(of: typos)).filter { match in
            guard seen.insert(match).inserted, match.mistakes == 0 || mayBeTypo else { return false }
            if known.isUsers(match.text) { return true }
            let identity = typed.identity(of: match.text)
            let isNew = !found.contains { $0.identity == identity }
            return isNew && (match.mistakes > 0 || known.prior(of: match.text) > floor - 1)
        }.flatMap { proposals($0, floor: floor) }
    }

    /// Proposes the rest of each word of the user's that the text's last characters start.
    private func phrases(floor: Double) -> [Proposal] {
        (1...min(limits.lookBack, head.count)).flatMap { length in
            known.users(starting: Text(head.suffix(length))).compactMap { text in
                let rest = Text(text.dropFirst(length))
                guard words.isPhrase(rest) else { return nil }
                let prior = min(known.prior(of: text) + Self.perCharacter * Double(length), -1)
                return Proposal(text: rest, cost: 0, prior: prior, floor: floor - known.boost(of: rest))
            }
        }
    }

    /// A list in small letters does not say which words are names, so the model is asked.
    private func proposals(_ match: Match, floor: Double) -> [Proposal] {
        let (text, capital) = (match.text, words.capitalized(match.text))
        var spellings = text.isEmpty ? [] : [text]
        if capital != text, !text.contains(where: words.isCapital) {
            spellings = typed.wanted.first.map(words.isCapital) == true ? [capital] : [text, capital]
        }
        let (cost, floor) = (
            match.mistakes + (match.mistakes > Self.typo ? Self.typo : 0), floor - known.boost(of: text)
        )
        let first = Text(typed.wanted.prefix(1))
        let gain = startsSentence && first != words.capitalized(first) ? Self.noSentence : 0
        return spellings.map {
            Proposal(
                text: $0, cost: cost, prior: known.prior(of: $0) + gain, floor: floor, listed: $0 == text ? nil : text)
        }
    }

    private func completion(_ scored: Scored) -> Completion {
        var spelled = scored.proposal.text
        // A capital that no list has may be chance, or be for a sentence's start. It stays if one token has the word so.
        if let listed = scored.proposal.listed,
            cursor.tokens(of: spelled).count != 1 || cursor.tokens(of: listed).count < 2
        {
            spelled = listed
        }
        let (text, score) = (typed.suggestion(spelled, cost: 0), scored.score + known.boost(of: spelled))
        return Completion(text: text, score: score, needsSpace: false, identity: typed.identity(of: text))
    }

    private func best(_ found: [Completion]) -> [Completion] {
        var seen = Set<Text>()
        return Array(found.sorted { $0.score > $1.score }.filter { seen.insert($0.identity).inserted }.prefix(count))
    }

    /// Gives the score that another word needs to be shown.
    private func floor(_ found: [Completion]) -> Double {
        let last = found.count == count ? found[count - 1].score : -.infinity
        return known.list == nil ? last : max(last, (found.first?.score ?? -.infinity) - Speller.hopeless)
    }
}
