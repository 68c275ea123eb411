/// Keeps a keyboard's suggestion bar in step with the text. Make one in each controller.
///
/// The model runs off the main thread, one request at a time, and only the newest request is answered.
@MainActor public final class Suggester {
    /// Gets each new list. After an error it has no words, the keys as typed, or the candidates in the order given.
    public typealias Handler = @MainActor ([Suggestion], VPackError?) -> Void

    /// Nil if it could not be opened.
    public private(set) var model: LanguageModel?

    private let open: () throws(VPackError) -> LanguageModel
    private let handler: Handler
    private var newest: Task<Void, Never>?
    /// The correction of the newest answer.
    private var correction: Suggestion?
    /// A fault of the model's own. Trying again at every key would only drain the battery, so `prepare` does that.
    private var fault: VPackError?

    /// Uses `LanguageModel.shared(name)`. If that fails, the handler gets the error, and the keyboard still types.
    public convenience init(_ name: String, handler: @escaping Handler) {
        self.init(opening: { () throws(VPackError) in try LanguageModel.shared(name) }, handler: handler)
    }

    public convenience init(_ model: LanguageModel, handler: @escaping Handler) {
        self.init(opening: { model }, handler: handler)
    }

    private init(opening open: @escaping () throws(VPackError) -> LanguageModel, handler: @escaping Handler) {
        (self.open, self.handler) = (open, handler)
        reopen()
    }

    /// Starts loading the model, and empties the list. Call it as the keyboard appears.
    public func prepare() {
        reopen()
        request(otherwise: []) { model throws(VPackError) in
            try model.prepare()
            return Answer(suggestions: [])
        }
    }

    /// Suggests words that finish or follow the text before the cursor.
    public func complete(in proxy: any TextProxy, count: Int = 3) {
        let place = Suggestion.Place(in: proxy)
        request(otherwise: []) { model throws(VPackError) in
            let found = try model.complete(place.before.string, count: count)
            return Answer(
                suggestions: found.map {
                    Suggestion($0.text, replacing: $0.replaces, at: place, needsSpace: $0.needsSpace)
                },
                correction: found.correction.map { Suggestion($0, replacing: found[0].replaces, at: place) })
        }
    }

    /// Corrects the word before the cursor, if the last answer was for this very text. Call it before typing a space.
    ///
    /// - Returns: What the word was replaced with. It never waits, so a word that was not answered yet stays as it is.
    @discardableResult
    public func correct(in proxy: any TextProxy) -> String? {
        guard let correction, correction.isCurrent(in: proxy), correction.apply(to: proxy) else { return nil }
        return correction.text
    }

    /// Suggests texts for the pinyin or kana that was typed into the field, just before the cursor.
    public func convert(_ keys: String, in proxy: any TextProxy, count: Int = 5) {
        let place = Suggestion.Place(in: proxy)
        let before = place.before.removingSuffix(Text(keys)).string
        request(otherwise: [Suggestion(keys, replacing: keys, at: place)]) { model throws(VPackError) in
            let found = try model.convert(keys, after: before, count: count)
            return Answer(suggestions: found.map { Suggestion($0, of: keys, at: place) })
        }
    }

    /// Suggests a dictionary's candidates, best first.
    ///
    /// - Parameters:
    ///   - typed: The keys that they replace, if those are in the field.
    ///   - priors: As for `LanguageModel.rank`, and so is `reading`.
    public func rank(
        _ candidates: [String], replacing typed: String = "", in proxy: any TextProxy, priors: [Double]? = nil,
        reading: String? = nil
    ) {
        let place = Suggestion.Place(in: proxy)
        let given = candidates.map { Suggestion($0, replacing: typed, at: place) }
        let before = place.before.removingSuffix(Text(typed)).string
        request(otherwise: given) { model throws(VPackError) in
            let ranked = try model.rank(candidates, after: before, priors: priors, reading: reading)
            return Answer(suggestions: ranked.map { given[$0.index] })
        }
    }

    /// Drops the waiting request and the model's caches. Call it as the keyboard hides.
    public func hide() {
        newest?.cancel()
        model?.dropCaches()
    }

    private func reopen() {
        do { (model, fault) = (try open(), nil) } catch { fault = error }
    }

    private struct Answer {
        let suggestions: [Suggestion]
        var correction: Suggestion?
    }

    private typealias Work = @Sendable (LanguageModel) throws(VPackError) -> Answer

    private func request(otherwise fallback: [Suggestion], _ work: @escaping Work) {
        let earlier = newest
        earlier?.cancel()
        correction = nil
        newest = Task(priority: .userInitiated) { [weak self] in
            await earlier?.value  // so that a slow load blocks one thread, however fast the keys come
            guard !Task.isCancelled, let answer = await self?.answer(work), !Task.isCancelled else { return }
            switch answer {
            case .success(let found):
                self?.correction = found.correction
                self?.handler(found.suggestions, nil)
            case .failure(let error): self?.handler(fallback, error)
            }
        }
    }

    private func answer(_ work: @escaping Work) async -> Result<Answer, VPackError>? {
        if let fault { return .failure(fault) }
        guard let model else { return nil }
        let answer = await Self.run(work, on: model)
        if case .failure(let error) = answer, error.isTheModelsFault { fault = error }
        return answer
    }

    private nonisolated static func run(_ work: Work, on model: LanguageModel) async -> Result<Answer, VPackError> {
        Result { () throws(VPackError) in try work(model) }
    }
}

extension VPackError {
    fileprivate var isTheModelsFault: Bool {
        switch self {
        case .coreML, .unreadableFile: true
        default: false
        }
    }
}
