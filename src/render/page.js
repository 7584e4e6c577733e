// It runs in each page before the page's own scripts, and gives `playing.rs` three functions: look, moved and more.
(() => {
  if (window !== top || !location.protocol.startsWith('http')) return;
  const start = location.href;

  // The tab's last page has left these.
  window.name = '';
  sessionStorage.clear();

  // Nobody reads these, and a flood of them would keep the browser from answering.
  for (const name of Object.keys(console)) if (typeof console[name] === 'function' && name !== 'createTask') console[name] = () => {};
  Object.assign(window, { alert() {}, print() {}, confirm: () => false, prompt: () => null });

  // Under virtual time the browser paints no frames, and a script that waits for the clock in a loop would never end.
  const later = setTimeout.bind(window);
  window.requestAnimationFrame = call => later(() => call(performance.now()), 16);
  window.cancelAnimationFrame = clearTimeout.bind(window);
  window.requestIdleCallback = call => later(() => call({ didTimeout: false, timeRemaining: () => 50 }), 1);
  window.cancelIdleCallback = clearTimeout.bind(window);
  let creep = 0;
  const [dateNow, performanceNow] = [Date.now, performance.now.bind(performance)];
  performance.now = () => performanceNow() + (creep += 0.001);
  Date.now = () => Math.floor(dateNow() + (creep += 0.001));
  window.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (target, parts, kind) => Reflect.construct(target, parts.length ? parts : [Date.now()], kind),
  });

  // Frameworks then load no other pages in advance. A request that is to outlive its page is a beacon.
  Object.defineProperty(NetworkInformation.prototype, 'saveData', { get: () => true });
  const fetchNow = fetch.bind(window);
  window.fetch = (what, how) => (how?.keepalive ? Promise.reject(new TypeError('Failed to fetch')) : fetchNow(what, how));

  // Whatever waits to be scrolled into view is told so by `more`, wherever it lies.
  const observers = new Set();
  window.IntersectionObserver = class {
    #call;
    #wasShown = new Map();
    constructor(call, options) {
      this.#call = call;
      this.root = options?.root ?? null;
      this.rootMargin = options?.rootMargin ?? '0px';
      this.thresholds = [options?.threshold ?? 0].flat();
    }
    observe(target) {
      observers.add(this);
      this.#wasShown.set(target, false);
    }
    unobserve(target) {
      this.#wasShown.delete(target);
    }
    disconnect() {
      observers.delete(this);
      this.#wasShown.clear();
    }
    takeRecords() {
      return [];
    }
    static waiting(observer) {
      return [...observer.#wasShown.keys()].filter(target => target.isConnected && target.getClientRects().length);
    }
    static show(observer) {
      const tell = (targets, isIntersecting) =>
        observer.#call(targets.map(target => entryFor(target, isIntersecting)), observer);
      const targets = this.waiting(observer);
      const shown = targets.filter(target => observer.#wasShown.get(target));
      for (const target of targets) observer.#wasShown.set(target, true);
      // The end of a list leaves the view when the list grows, and a page may wait for that.
      if (shown.length) later(() => tell(shown, false));
      if (targets.length) later(() => tell(targets, true), 1);
    }
  };
  const Observer = IntersectionObserver;

  function entryFor(target, isIntersecting) {
    const box = target.getBoundingClientRect();
    const rootBounds = new DOMRect(0, 0, innerWidth, innerHeight);
    const intersectionRatio = Number(isIntersecting);
    return { target, isIntersecting, intersectionRatio, boundingClientRect: box, intersectionRect: box, rootBounds, time: performance.now() };
  }

  let hasChanged = true;
  const changes = new MutationObserver(noteChange);
  function noteChange() {
    hasChanged = true;
    changes.disconnect();
  }
  const attachShadow = Element.prototype.attachShadow;
  Element.prototype.attachShadow = function (options) {
    noteChange();
    return attachShadow.call(this, options);
  };

  const animate = Element.prototype.animate;
  Element.prototype.animate = function (...parts) {
    noteChange();
    return animate.apply(this, parts);
  };

  // The document, and every open shadow root in it.
  function allRoots() {
    const roots = [document];
    for (const root of roots) {
      for (const element of root.querySelectorAll('*')) if (element.shadowRoot) roots.push(element.shadowRoot);
    }
    return roots;
  }

  const selectAll = (roots, selector) => roots.flatMap(root => [...root.querySelectorAll(selector)]);

  // Copies `node` into `parent` as it is shown. That lies in a document that runs and loads nothing.
  function copyAsShown(node, parent) {
    if (node instanceof HTMLSlotElement && node.getRootNode() !== document) {
      for (const shown of node.assignedNodes({ flatten: true })) copyAsShown(shown, parent);
    } else {
      const copy = parent.appendChild(parent.ownerDocument.importNode(node, false));
      for (const child of (node.shadowRoot ?? node).childNodes) copyAsShown(child, copy);
    }
  }

  function htmlOf(roots) {
    if (!document.documentElement) return '';
    if (roots.length === 1) return document.documentElement.outerHTML;
    const holder = document.implementation.createHTMLDocument().body;
    copyAsShown(document.documentElement, holder);
    return holder.innerHTML;
  }

  // `listenersOf` is the inspector's `getEventListeners`.
  function routing(links, listenersOf) {
    const { hashchange, popstate } = listenersOf(window);
    const listens = Boolean(hashchange || popstate || (window.navigation && listenersOf(navigation).navigate));
    const isUnknown = link => {
      const name = link.hash.slice(1);
      const names = name => document.getElementById(name) || document.getElementsByName(name).length;
      return !/^(top|0|)$/i.test(name) && !names(name) && !names(new URLSearchParams(`=${name}`).get(''));
    };
    const unknown = listens ? links.filter(link => link.hash && isUnknown(link)) : [];
    const isOwn = link => link.href.split('#')[0] === location.href.split('#')[0];
    return {
      hasRouter: unknown.some(link => /^#[/!]/.test(link.hash)),
      unknownFragments: hashchange ? unknown.filter(isOwn).map(link => link.hash.slice(1)) : [],
    };
  }

  // An animation gets no frames, so it is taken to its end, for which the page may be waiting.
  function finishAnimations(roots) {
    for (const animation of roots.flatMap(root => root.getAnimations())) {
      const { effect, transitionProperty: propertyName, animationName } = animation;
      if (animation.playState !== 'running' || !Number.isFinite(effect?.getComputedTiming().endTime)) continue;
      const ending =
        (propertyName && new TransitionEvent('transitionend', { bubbles: true, propertyName })) ||
        (animationName && new AnimationEvent('animationend', { bubbles: true, animationName }));
      later(() => {
        animation.finish();
        if (ending) effect.target?.dispatchEvent(ending);
        else animation.dispatchEvent(new AnimationPlaybackEvent('finish'));
      });
    }
  }

  function namesHeading(link) {
    const id = new URLSearchParams(link.hash.split('?')[1]).get('id');
    return Boolean(id) && document.getElementById(id) instanceof HTMLHeadingElement;
  }

  const MAX_LINKS = 100000;
  const linksSoFar = new Set();
  let size = 0;

  // Unless it is forced, it gives null if nothing has changed since the last look.
  function look(maxLetters, isForced, listenersOf) {
    if (!isForced && !hasChanged && !changes.takeRecords().length) return null;
    const roots = allRoots();
    finishAnimations(roots);
    const html = htmlOf(roots);
    const links = selectAll(roots, 'a[href]').filter(link => link instanceof HTMLAnchorElement);
    const hrefs = new Set();
    for (const link of links) hrefs.add(link.href);
    for (const href of hrefs) if (linksSoFar.size < MAX_LINKS) linksSoFar.add(href);
    const seen = {
      html: `<!doctype html>${html.slice(0, maxLetters)}`.toWellFormed(),
      isCut: html.length > maxLetters,
      base: document.baseURI,
      lostLinks: [...linksSoFar].filter(href => !hrefs.has(href)).map(href => href.toWellFormed()),
      ...routing(links, listenersOf),
      hasAnchorParameter: links.some(namesHeading),
    };
    size = html.length;
    hasChanged = false;
    for (const root of roots) changes.observe(root, { subtree: true, childList: true, attributes: true, characterData: true });
    return seen;
  }

  // The page's address, if a script has changed its path or its route. Many pages only tidy their query.
  function moved() {
    const placeOf = url => url.pathname.replace(/\/$/, '') + (/^#[/!]/.test(url.hash) ? url.hash.split('?')[0] : '');
    return placeOf(location) === placeOf(new URL(start)) ? null : location.href;
  }

  const LOAD_MORE = new RegExp(
    '^(' +
      [
        '(load|show|view|see) (\\d+ )?(more|older|next)( (?!and\\b)\\p{L}+){0,2}',
        'more (results|posts|items|articles|stories|products|comments)',
        '(mehr|weitere)( \\p{L}+)? (laden|anzeigen)',
        '(voir|afficher|charger) plus( d[e’\'] ?\\p{L}+)?',
        '(cargar|ver|mostrar|carregar) (más|mais)( \\p{L}+)?',
        '(carica|mostra) (altro|altri|di più)',
        'meer (laden|tonen)|(laad|toon) meer',
        '(показать|загрузить) (ещё|еще|больше)',
        '(加载|查看|显示)更多|もっと(見る|読み込む)|さらに表示|더 ?보기',
      ].join('|') +
      ')$',
    'u',
  );

  // A link that leads somewhere is followed by the crawl, and a form's button would send the form.
  function loadsMore(element) {
    const label = (element.textContent || element.value || '').slice(0, 200).toLowerCase().replace(/\(\d+\)|[^\p{L}\d’']+/gu, ' ').trim();
    const isLink = element.matches('a[href]') && !/^(#!?$|javascript:)/.test(element.getAttribute('href'));
    const sendsForm = element.form && element.type !== 'button';
    return LOAD_MORE.test(label) && !isLink && !sendsForm && !element.disabled && element.checkVisibility();
  }

  const STEPS_IN_ROUND = 10;
  const STEP_MILLISECONDS = 250;
  const isAtEnd = box => box.scrollTop + box.clientHeight >= box.scrollHeight - 1;

  // It goes by screens, since a script may load only what is in view when it next looks.
  function scrollOn(box, steps) {
    const before = box.scrollTop;
    box.scrollBy({ top: box.clientHeight * 0.9, behavior: 'instant' });
    if (box.scrollTop === before) return false;
    (box === document.scrollingElement ? document : box).dispatchEvent(new Event('scroll', { bubbles: true }));
    if (steps > 1) later(() => scrollOn(box, steps - 1), STEP_MILLISECONDS);
    return true;
  }

  const MAX_PRESSES_IN_ROUND = 20;
  let extent = null;
  let scrolled = [];

  // Scrolls on and presses "load more", unless that has come to its end and the page has not grown. True if it did.
  function more(listenersOf) {
    const page = document.scrollingElement;
    if (!page) return false;
    const last = extent;
    extent = { size: Math.max(size, last?.size ?? 0), links: linksSoFar.size };
    const hasGrown = !last || extent.size > last.size || extent.links > last.links;
    if (!hasGrown && scrolled.every(isAtEnd)) return false;

    const roots = allRoots();
    const isLargeList = box => box.clientHeight > innerHeight / 3 && !isAtEnd(box);
    const boxes = [page, ...selectAll(roots, 'body, main, section, div, ul').filter(isLargeList)];
    // Where nothing listens for it, scrolling changes nothing.
    const isHeard = box => [box, document, window].some(target => listenersOf(target).scroll);
    scrolled = boxes.filter(box => isHeard(box) && scrollOn(box, STEPS_IN_ROUND));
    const watchers = [...observers].filter(observer => Observer.waiting(observer).length);
    for (const observer of watchers) Observer.show(observer);
    const buttons = selectAll(roots, 'button, a, [role=button], input[type=button]').filter(loadsMore);
    for (const button of buttons.slice(0, MAX_PRESSES_IN_ROUND)) button.click();
    return scrolled.length + watchers.length + buttons.length > 0;
  }

  Object.defineProperty(window, Symbol.for('crawler'), { value: { look, moved, more } });
})();
