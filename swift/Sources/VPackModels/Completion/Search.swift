import Foundation

struct Proposal: Hashable {
    let text: Text
    /// In nats: of the mistakes, or whatever else lies between it and what was typed.
    let cost: Double
    /// The logarithm of a probability that is added to the model's, so that a word which it never saw has a chance.
    let prior: Double
    /// The score under which it is of no use.
    var floor = -Double.infinity
    /// How a list spells it, if that lacks the text's first capital.
    var listed: Text?
}

struct Scored {
    let proposal: Proposal
    /// The model's own, of the text's tokens and of its end.
    let logProbability: Double

    var score: Double {
        let (high, low) = (max(logProbability, proposal.prior), min(logProbability, proposal.prior))
        return (low == -.infinity ? high : high + log1p(exp(low - high))) - proposal.cost
    }
}

/// The paths of tokens that fit in one call, where they share their starts.
struct Call {
    let maxPaths: Int
    let maxNodes: Int
    private(set) var paths: [ArraySlice<Int>] = []
    private var nodes = 0

    init(maxPaths: Int, maxNodes: Int) { (self.maxPaths, self.maxNodes) = (maxPaths, maxNodes) }

    /// Adds a path if it fits, or is needed.
    mutating func takes(_ ids: ArraySlice<Int>, isNeeded: Bool = false) -> Bool {
        let more = ids.count - paths.reduce(0) { max($0, $1.commonLength(with: ids)) }
        let isNew = more > 0 || !paths.contains(ids)
        guard isNeeded || (paths.count + (isNew ? 1 : 0) <= maxPaths && nodes + more <= maxNodes) else { return false }
        if isNew { paths.append(ids) }
        nodes += more
        return true
    }
}

/// The search of proposals: a lexicon proposes texts, each at a cost, and the model scores the likeliest in one call.
struct Search {
    /// What one call scores. search.py has the same.
    private static let (maxProposals, maxNodes, rarest) = (20, 64, -20.0)

    let tree: TokenTree
    let cursor: Cursor
    private var vocabulary: Vocabulary { cursor.vocabulary }

    /// Scores the most promising texts after the cursor. If there are any, the `needed` ones share their call.
    func run(_ proposals: [Proposal], needed: [Proposal]) throws -> [Scored] {
        if proposals.isEmpty { return [] }
        let first = try tree.logProbabilities(after: []) { [] }
        let hopeful = proposals.compactMap { proposal -> (guess: Double, proposal: Proposal, ids: Ids)? in
            let ids = -proposal.cost >= proposal.floor ? cursor.tokens(of: proposal.text) : []
            // No text is likelier than its first token, which is known without a call.
            let most = Scored(proposal: proposal, logProbability: ids.first.map { Double(first[$0]) } ?? -.infinity)
                .score
            guard most >= proposal.floor else { return nil }
            return (ids.count < 2 ? most : (most + max(proposal.prior, Self.rarest) - proposal.cost) / 2, proposal, ids)
        }
        if hopeful.isEmpty { return [] }
        var tails = needed.map { (proposal: $0, ids: cursor.tokens(of: $0.text)) }
        var call = Call(maxPaths: Self.maxProposals, maxNodes: Self.maxNodes)
        for tail in tails { _ = call.takes(tail.ids[...], isNeeded: true) }
        for (_, proposal, ids) in hopeful.sorted(by: { $0.guess > $1.guess })
        where call.takes(ids[...]) && !tails.contains(where: { $0.proposal == proposal }) {
            tails.append((proposal, ids))
        }
        let paths = Set(call.paths.flatMap { path in path.indices.map { Ids(path[...$0]) } })

        // Each row is used as it comes, so that no more are held than the cache has room for.
        var sums = tails.map { $0.ids.first.map { Double(first[$0]) } ?? -.infinity }
        try tree.read(paths.sorted { $0.lexicographicallyPrecedes($1) }) { path, values in
            var end: Double?
            for (index, tail) in tails.enumerated() where tail.ids.starts(with: path) {
                if tail.ids == path {
                    end = end ?? min(vocabulary.endLogProbability(of: vocabulary.lastWord(of: path), values), 0)
                }
                sums[index] += tail.ids == path ? end ?? 0 : Double(values[tail.ids[path.count]])
            }
        }
        return zip(tails, sums).map { Scored(proposal: $0.proposal, logProbability: $1) }
    }
}
